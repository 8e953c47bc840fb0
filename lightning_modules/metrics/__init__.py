"""Image quality metrics, built by name. To add one, register a `Metric` in a file here."""

from collections.abc import Iterable, Sequence

from data_shards.common.registry import Registry
from data_shards.errors import InputError
from data_shards.storage.manifest import Pair
from data_shards.storage.pairs import read_size
from lightning_modules.metrics.base import Metric

METRICS: Registry[Metric] = Registry("metric", __name__)


def check_image_sizes(pairs: Iterable[Pair], resize: int | None, metrics: Sequence[str], option: str) -> None:
    """Refuse a pair that is too small for one of `metrics`. `option` is what the user calls `resize`."""
    metric = max(metrics, key=lambda name: METRICS[name].smallest_side)
    for pair in pairs:
        if min(read_size(pair, resize)) < METRICS[metric].smallest_side:
            raise InputError(
                f"{pair.hazy.path} is too small for {metric}, which needs "
                f"{METRICS[metric].smallest_side} pixels a side. Remove it, or raise {option}."
            )
