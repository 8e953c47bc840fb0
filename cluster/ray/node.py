"""One node of a private Ray cluster, which runs until its standard input ends.

Not `ray start`, which picks fixed ports and starts the process that probes for cloud metadata. Here each
server binds port 0, so jobs that share a host cannot clash.
"""

import argparse
import signal
import socket
import sys
from contextlib import suppress

import psutil

from cluster.ray.privacy import OBJECT_STORE_BYTES, no_probes, private_folder

READY = "Ray is ready at"


def serve(cpus: int, gpus: int, scratch: str, head: str | None, peer: str) -> None:
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    with private_folder(scratch) as folder, no_probes():
        settings = RayParams(
            gcs_address=head,
            node_ip_address=_address_facing(head.rpartition(":")[0] if head else peer),
            num_cpus=cpus,
            num_gpus=gpus,
            object_store_memory=OBJECT_STORE_BYTES,
            temp_dir=folder,
            include_dashboard=False,
            include_log_monitor=False,  # type: ignore[arg-type]
            no_monitor=True,
        )
        node = Node(settings, head=head is None, shutdown_at_exit=False)
        # The raylet's agents outlive it, waiting to report its death to a head that has gone too.
        family = psutil.Process().children(recursive=True)
        try:
            # A raylet that dies is a lost node, and whoever started us must hear of it.
            signal.signal(
                signal.SIGCHLD, lambda *_: node.dead_processes() and sys.exit("A Ray process died.")
            )
            signal.signal(signal.SIGTERM, lambda *_: sys.exit())
            print(READY, node.gcs_address, flush=True)
            sys.stdin.read()
        finally:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            family += psutil.Process().children(recursive=True)
            node.kill_all_processes(check_alive=False, allow_graceful=False, wait=True)
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def _address_facing(host: str) -> str:
    """Ours on the route to `host`. Our own name may resolve to loopback. No packet is sent."""
    with socket.socket(type=socket.SOCK_DGRAM) as route:
        route.connect((host, 1))
        return str(route.getsockname()[0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpus", type=int, required=True)
    parser.add_argument("--gpus", type=int, default=0)
    parser.add_argument("--scratch", default="")
    parser.add_argument("--head", help="The address to join. Without it, this node is the head.")
    parser.add_argument("--peer", default="127.0.0.1", help="A host that must be able to reach this head.")
    serve(**vars(parser.parse_args()))
