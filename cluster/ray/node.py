"""One node of a private Ray cluster, which runs until its standard input ends.

Each server binds a free port, so Slurm jobs that share a host cannot clash.
"""

import argparse
import signal
import socket
import sys
from contextlib import suppress

import psutil

from cluster.ray.internals import NodeProcesses
from cluster.ray.privacy import OBJECT_STORE_BYTES, private_folder

READY = "Ray is ready at"


def serve(cpus: int, gpus: int, scratch: str, head: str | None, peer: str) -> None:
    with private_folder(scratch) as folder:
        node = NodeProcesses(
            head,
            node_ip_address=_address_facing(head.rpartition(":")[0] if head else peer),
            num_cpus=cpus,
            num_gpus=gpus,
            object_store_memory=OBJECT_STORE_BYTES,
            temp_dir=folder,
        )
        # The raylet's agents outlive it, waiting to report its death to a head that has gone too.
        descendants = psutil.Process().children(recursive=True)
        try:
            # If the raylet dies, this process exits, so that its parent sees that the node is lost.
            signal.signal(signal.SIGCHLD, lambda *_: node.any_died() and sys.exit("A Ray process died."))
            signal.signal(signal.SIGTERM, lambda *_: sys.exit())
            print(READY, node.head_address, flush=True)
            sys.stdin.read()
        finally:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            descendants += psutil.Process().children(recursive=True)
            node.kill()
            for process in descendants:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def _address_facing(host: str) -> str:
    """This machine's address on the route to `host`; its own name may resolve to loopback. Sends nothing."""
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
