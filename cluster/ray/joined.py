"""Connecting to a Ray cluster that is already running."""

import logging
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from cluster.common.environment import environment
from cluster.common.errors import ClusterError
from cluster.common.machine import Node

CONNECT_SECONDS = 10
WATCH_SECONDS = 2


@contextmanager
def joined_ray(address: str) -> Iterator[list[Node]]:
    """Connect to `address`, and yield the nodes that can take work. The cluster is left running."""
    if address != "auto":
        _check_address(address)
    with environment({"RAY_USAGE_STATS_ENABLED": "0"}):
        import ray

        if ray.is_initialized():
            raise ClusterError(
                "this process is already connected to a Ray cluster. Call ray.shutdown() first."
            )
        try:
            try:
                ray.init(address=address, logging_level=logging.CRITICAL, log_to_driver=False)
            except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
                remedy = (
                    "It must run exactly the versions of Ray and Python that this process does. "
                    "Start it from the environment that holds hazesweep."
                    if "Version mismatch" in str(error)
                    else "Run this on one of its nodes, with its token in RAY_AUTH_TOKEN."
                )
                raise ClusterError(
                    f"the Ray cluster at {address} could not be joined. {remedy} Ray said:\n{error}"
                ) from None
            yield node_sizes()
        finally:
            ray.shutdown()


def working_nodes() -> list[dict[str, Any]]:
    import ray

    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]


def node_sizes() -> list[Node]:
    amounts = (node["Resources"] for node in working_nodes())
    return [Node(*(int(each.get(key, 0)) for key in ("CPU", "GPU", "memory"))) for each in amounts]


@contextmanager
def watching_nodes(on_loss: Callable[[], None]) -> Iterator[None]:
    """Call `on_loss` once, from another thread, if a node that is working now stops."""
    over, expected = threading.Event(), {node["NodeID"] for node in working_nodes()}

    def watch() -> None:
        while not over.wait(WATCH_SECONDS):
            if expected - {node["NodeID"] for node in working_nodes()} and not over.is_set():
                on_loss()
                return

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        over.set()
        watcher.join(CONNECT_SECONDS)


def _check_address(address: str) -> None:
    """Fail quickly if nothing listens there. Ray itself retries a wrong address for minutes."""
    host, _, port = address.rpartition(":")
    if "/" in host or not (host and port.isdecimal() and int(port) < 2**16):
        raise ClusterError(
            f"'{address}' is not the address of a Ray head. Give HOST:PORT as for `ray start --address`, "
            "or `auto`, on one of the cluster's nodes."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
    except OSError as error:
        raise ClusterError(
            f"nothing answers at {address} ({error}). Check the address, and that Ray is running."
        ) from None
