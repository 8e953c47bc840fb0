"""A private Ray on this machine: loopback only, behind a token, and calling nobody."""

import logging
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from cluster.environment import environment
from cluster.errors import ClusterError

# Ray adds about 65 characters to reach its sockets, whose paths may have 103 on macOS and 107 on Linux.
LONGEST_SCRATCH_PARENT = 25
# Only small messages pass through the object store. Left alone, Ray reserves 30% of the memory.
OBJECT_STORE_BYTES = 128 * 2**20

# One for the life of the process: Ray's C++ side keeps the first token that it reads.
_TOKEN = secrets.token_hex(32)


@contextmanager
def local_ray(cpus: int, gpus: int) -> Iterator[Path]:
    """Start Ray, yield a scratch folder that goes when it does, and stop only what was started."""
    private = {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": _TOKEN,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    parent = tempfile.gettempdir()
    if len(parent.encode()) > LONGEST_SCRATCH_PARENT:
        parent = "/tmp"
    with (
        environment(private),
        tempfile.TemporaryDirectory("", "hz", parent, ignore_cleanup_errors=True) as scratch,
    ):
        import ray
        from ray._private.authentication_test_utils import reset_auth_token_state

        if ray.is_initialized():
            raise ClusterError("this process is already connected to a Ray. Call ray.shutdown() first.")
        # Both of these were read when Ray was imported, which a notebook may have done long ago.
        reset_auth_token_state()
        loopback_only = mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
        # With the dashboard and usage reports both off, Ray still starts the dashboard's process, whose one
        # remaining act is to probe the cloud metadata addresses. It has no switch, so it is not started.
        no_probes = mock.patch("ray._private.services.start_api_server", return_value=(None, None))
        with loopback_only, no_probes:
            try:
                ray.init(
                    address="local",
                    num_cpus=cpus,
                    num_gpus=gpus,
                    include_dashboard=False,
                    object_store_memory=OBJECT_STORE_BYTES,
                    logging_level=logging.CRITICAL,
                    log_to_driver=False,
                    _temp_dir=scratch,
                )
                yield Path(scratch)
            finally:
                ray.shutdown()
