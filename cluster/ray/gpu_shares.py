"""Spreading tasks that each need a fraction of a GPU over all the GPUs. Ray would fill one GPU at a time.

To Ray a share is only bookkeeping. The first task on a card asks for just over half of it, so no two first
tasks fit on one card. The second asks for just over half of what is left, and so on.
"""

from collections.abc import Sequence

from cluster.common.machine import Node

UNITS = 10_000
"""Ray counts a resource in ten-thousandths."""


def spread_shares(nodes: Sequence[Node], slots: int, cpus: float, gpus: float) -> list[float]:
    """The share of a GPU that each of `slots` tasks asks Ray for. A task takes the largest that is free.

    `cpus` and `gpus` are what one task needs.
    """
    if not 0 < gpus < 1:
        return [gpus] * slots
    rooms = [min(int(node.cpus / cpus), node.gpus * int(1 / gpus + 1e-9)) for node in nodes]
    shares: list[float] = []
    left, sharing = UNITS, 0
    while left and len(shares) < slots:
        units = left // 2 + 1
        for node, room in zip(nodes, rooms, strict=True):
            shares += [units / UNITS] * min(node.gpus, room - sharing * node.gpus)
        left, sharing = left - units, sharing + 1
    # Halving gives 13 shares of a card. With more tasks per card than that, few cards stay idle anyway.
    return shares[:slots] if len(shares) >= slots else [gpus] * slots
