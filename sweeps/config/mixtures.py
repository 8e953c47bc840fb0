"""Turns each way of writing a mixture into shares that sum to one."""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

from data_shards.errors import InputError, inside, unknown

Shares = dict[str, float]


def resolve_mixture(written: Any, sizes: Mapping[str, int], steps: int) -> dict[int, Shares]:
    """Map each scheduled step to its shares. `sizes` counts each source's training pairs, in order."""
    if not (isinstance(written, dict) and "schedule" in written):
        return {0: _shares(written, sizes)}
    points = written["schedule"]
    if len(written) > 1 or not isinstance(points, dict) or not points:
        raise InputError("write a schedule as {schedule: {0: 5:1, 100%: 1:1}}, with nothing beside it.")
    schedule = {}
    for when, mixture in points.items():
        with inside("schedule", when):
            if (step := _step(when, steps)) in schedule:
                raise InputError(f"step {step} is in the schedule twice. Remove one.")
            schedule[step] = _shares(mixture, sizes)
    return dict(sorted(schedule.items()))


def mean_shares(schedule: Mapping[int, Shares], steps: int) -> Shares:
    """Average a schedule over `steps`. It is linear between its points, and constant outside them."""
    points = list(schedule.values())
    stretches = itertools.pairwise(zip([0, *schedule, steps], [points[0], *points, points[-1]], strict=True))
    means: defaultdict[str, float] = defaultdict(float)
    for (start, before), (end, after) in stretches:
        for name, share in [*before.items(), *after.items()]:
            means[name] += share / 2 * ((end - start) / steps)
    return dict(means)


def written_weights(written: Any, sources: Sequence[str]) -> dict[str, Any]:
    """A ratio, `equal` or one source's name as weights by source."""
    if isinstance(written, dict):
        return written
    if written == "equal":
        return dict.fromkeys(sources, 1)
    if written in sources:
        return {written: 1}
    if written == "natural":
        raise InputError("`natural` has no weight of its own to change. Write the mixture as weights.")
    parts = written if isinstance(written, list) else str(written).split(":")
    if len(parts) == 1 and isinstance(written, str) and _number(written) is None:
        raise unknown("mixture", written, ["equal", "natural", *sources, ":".join("1" * len(sources))])
    if len(parts) != len(sources):
        raise InputError(
            f"the ratio {':'.join(map(str, parts))} has {len(parts)} part(s) for {len(sources)} training "
            f"source(s). Give one for each of {':'.join(sources)}, with 0 for a source that is left out."
        )
    return dict(zip(sources, parts, strict=True))


def _shares(written: Any, sizes: Mapping[str, int]) -> Shares:
    if written == "natural":
        written = {"temperature": 1}
    if isinstance(written, dict) and "temperature" in written:
        temperature = _number(written["temperature"])
        if len(written) > 1 or temperature is None or temperature <= 0:
            raise InputError(
                "write it as {temperature: 2}, above zero and with no other key.", ("temperature",)
            )
        largest = max(1, *sizes.values())
        written = {name: (size / largest) ** float(1 / temperature) for name, size in sizes.items()}
    weights = {}
    for name, part in written_weights(written, list(sizes)).items():
        field = (name,) if isinstance(written, dict) else ()
        if name not in sizes:
            raise unknown("training source", name, sizes, field)
        if (weight := _number(part)) is None or weight < 0:
            raise InputError(f"the weight of {name} is {part}. Make it a number, 0 or more.", field)
        if weight and not sizes[name]:
            raise InputError(f"{name} has no training pairs. Give it weight 0, or `role: test`.", field)
        weights[name] = weight
    if not (total := sum(weights.values())):
        raise InputError("every weight is 0. Give at least one source a weight.")
    return {name: float(weights[name] / total) for name in sorted(weights) if weights[name]}


def _number(written: object) -> Fraction | None:
    """Parse a number as an exact fraction, so that 0.1:0.2 and 1:2 are one mixture."""
    text = str(written).strip()
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        return None
    return Fraction(repr(number)) / (100 if text.endswith("%") else 1) if math.isfinite(number) else None


def _step(when: str, steps: int) -> int:
    number = _number(when)
    if number is not None and when.endswith("%"):
        number = Fraction(round(number * steps))
    if number is None or number.denominator != 1 or not 0 <= number <= steps:
        raise InputError(f"this must be a step from 0 to {steps}, or a share of the steps such as 50%.")
    return int(number)
