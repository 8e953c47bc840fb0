"""The sizes of a cluster job that `check --cluster` compares, and which of them it suggests."""

from pydantic import BaseModel

from cluster.profiles import Profile
from sweeps.config.model import Resources
from sweeps.planning.allocation import allocate, smallest_request

MAX_CONSECUTIVE = 8
"""Up to this many sizes are all compared. Beyond that, each size is twice the one before."""
IDLE_TOLERANCE = 0.1
"""Sizes whose idle share is this close to the least count as wasting equally little."""


class SizeForecast(BaseModel):
    """What the sweep would take on one size. A run-length is the time of one whole trial on its own."""

    nodes: int
    gpus_per_node: int
    slots: int
    run_lengths: float
    """The wall-clock time."""
    held_run_lengths: float
    """That time, multiplied by all the GPUs."""
    idle_share: float
    idle_while: dict[str, float]
    """The parts of `idle_share`, by what the other GPUs are doing meanwhile, largest first."""
    seconds: float | None
    """The wall-clock time. Like the GPU-hours, it is None if there is no GPU here to time."""
    gpu_hours: float | None
    held_gpu_hours: float | None


class Forecast(BaseModel):
    requested: SizeForecast
    """The size that `submit` would ask for."""
    suggested: SizeForecast
    """The fastest of the sizes that waste least."""
    sizes: list[SizeForecast]

    @classmethod
    def of(cls, sizes: list[SizeForecast]) -> "Forecast":
        """`sizes` go from the smallest to the requested one."""
        least = min(size.idle_share for size in sizes)
        thrifty = (size for size in sizes if size.idle_share <= least + IDLE_TOLERANCE)
        suggested = min(thrifty, key=lambda size: round(size.run_lengths, 6))
        return cls(requested=sizes[-1], suggested=suggested, sizes=sizes)


def sizes_to_compare(profile: Profile, resources: Resources, trials: int) -> list[Profile]:
    """Profiles from the smallest that holds one trial to the one that `submit` would request."""
    largest = smallest_request(profile, resources, trials)
    each = allocate(resources, trials, largest.all_nodes)
    on_a_card = max(1, int(1 / each.gpus + 1e-9))
    counts = list(range(on_a_card, each.slots, on_a_card))
    if len(counts) >= MAX_CONSECUTIVE:
        counts = [counts[2**power - 1] for power in range(len(counts).bit_length())]
    smaller = (smallest_request(largest, resources, count) for count in counts)
    return list({(size.nodes, size.gpus_per_node): size for size in (*smaller, largest)}.values())
