"""Preparing something on every node of the connected Ray, and keeping it alive there."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import ray

from cluster.ray.joined import working_nodes
from cluster.ray.node_check import on_node

logger = logging.getLogger(__name__)


class _Holder:
    def hold(self, make: Callable[[], object]) -> None:
        self._held = make()


@contextmanager
def held_on_every_node(make: Callable[[], object]) -> Iterator[None]:
    """Call `make` on every node, wait for all, and keep each result in its process until the block ends.

    This is for work that only saves time. If it fails on a node, that node is still used.
    """
    actor: Any = ray.remote(num_cpus=0)(_Holder)
    holders = [actor.options(scheduling_strategy=on_node(node)).remote() for node in working_nodes()]
    try:
        for answer in [holder.hold.remote(make) for holder in holders]:
            try:
                ray.get(answer)
            except ray.exceptions.RayError as error:
                logger.warning("A node could not be prepared: %s", str(error).strip().rpartition("\n")[2])
        yield
    finally:
        for holder in holders:
            ray.kill(holder)
