"""What the rows' models cost at inference, as the record holds it."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sweeps.analysis.contenders import Contender
from sweeps.record.entries import Cost


class CostUnit(NamedTuple):
    label: str
    unit: str
    size: float

    def text(self, cost: float | None) -> str:
        """At least three significant digits, since models differ by orders of magnitude."""
        if not cost:
            return "" if cost is None else "0"
        return f"{cost / self.size:.{max(0, 2 - math.floor(math.log10(cost / self.size)))}f}"


COSTS = {
    "parameters": CostUnit("Params", "M", 1e6),
    "macs": CostUnit("MACs", "G", 1e9),
    "latency": CostUnit("Latency", "ms", 1e-3),
}


def comparable_costs(rows: Sequence[Contender]) -> list[Cost | None]:
    """Each row's cost. A latency is left out unless it is from the device that timed the most rows."""
    costs = [row.record.additions.costs.get(row.number) for row in rows]
    devices = Counter(cost.device for cost in costs if cost and cost.device)
    usual = max(devices, key=devices.__getitem__, default=None)
    return [
        Cost(parameters=cost.parameters, macs=cost.macs) if cost and cost.device != usual else cost
        for cost in costs
    ]


def describe_costs(shown: Collection[str], device: str | None) -> str:
    """How the `shown` costs were measured. It is empty if that goes without saying."""
    macs = "MACs count convolutions, matrix products and attention for one 256x256 image."
    latency = f"Latency is the median for one 256x256 image in float32, on {device}."
    return " ".join([macs] * ("macs" in shown) + [latency] * ("latency" in shown and device is not None))
