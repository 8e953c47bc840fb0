"""How a pod that is being deleted makes the driver save first.

The driver keeps an empty file on the claim. A pod's preStop hook lengthens it, and waits until the driver has
removed it. The file is named after the Ray cluster, so a pod never stops the driver of another attempt.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cluster.common.errors import ClusterError

FOLDER_VARIABLE = "HAZESWEEP_STOP_FOLDER"
WATCH_SECONDS = 0.5
# KubeRay sets RAY_CLUSTER_NAME. The hook reads the file, because NFS answers `test -e` from its cache.
HOOK = [
    "sh",
    "-c",
    f'file="${FOLDER_VARIABLE}/stop-$RAY_CLUSTER_NAME"; truncate --no-create --size=1 "$file"; '
    'while cat "$file" >/dev/null 2>&1; do sleep 1; done',
]


@contextmanager
def watching_stop_requests(on_request: Callable[[], None]) -> Iterator[None]:
    """Call `on_request` once, from another thread, if a pod runs `HOOK`, which waits for this block."""
    file = Path(os.environ[FOLDER_VARIABLE], f"stop-{os.environ.get('RAY_CLUSTER_NAME', '')}")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(b"")
    except PermissionError as error:
        raise ClusterError(
            f"the pods run as user {os.geteuid()}, who cannot write {error.filename} on the claim. In the "
            "profile, name the claim's owner, as in `pod: {securityContext: {runAsUser: 1234}}`, or give the "
            "claim to a group with `pod: {securityContext: {fsGroup: 1000}}`."
        ) from None
    over = threading.Event()

    def watch() -> None:
        while not over.wait(WATCH_SECONDS):
            with suppress(OSError):
                if file.read_bytes():
                    on_request()
                    return

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        over.set()
        watcher.join()
        file.unlink(missing_ok=True)
