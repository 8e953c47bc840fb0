"""Image quality metrics, built by name. To add one, register a `Metric` in a file here."""

from collections.abc import Iterable, Sequence
from typing import Any

from data_shards.common.registry import Registry
from data_shards.errors import InputError, unknown
from data_shards.storage.manifest import Pair
from data_shards.storage.pairs import read_size
from lightning_modules.metrics.base import Metric
from lightning_modules.metrics.from_pyiqa import is_installed, pyiqa_metric
from lightning_modules.metrics.variants import parse_variant, variant_of


class _Metrics(Registry[Metric]):
    """Beside the registered metrics and plugins, this finds their variants and then pyiqa's metrics."""

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or self._derived(str(name)) is not None

    def __getitem__(self, name: str) -> type[Metric]:
        if super().__contains__(name):
            return super().__getitem__(name)
        if metric := self._derived(name):
            return metric
        others = "name one of `pyiqa.list_models()`" if is_installed() else "install pyiqa to use its metrics"
        raise InputError(
            f"{unknown(self.kind, name, self.names())} Add a border crop or rounding as in "
            f"psnr_y_crop4_8bit. Or {others}."
        )

    def _derived(self, name: str) -> type[Metric] | None:
        if (variant := parse_variant(name)) and variant.metric in self.names():
            plain: Any = self[variant.metric]
            return variant_of(plain, variant)
        return pyiqa_metric(name)


METRICS = _Metrics("metric", __name__)


def usable_metrics(metrics: Iterable[str], is_paired: bool) -> list[str]:
    """Those of `metrics` that can score a source, given whether it has ground truth."""
    return [name for name in metrics if is_paired or not METRICS[name].needs_reference]


def check_image_sizes(pairs: Iterable[Pair], resize: int | None, metrics: Sequence[str], option: str) -> None:
    """Refuse a pair that is too small for one of `metrics`. `option` is what the user calls `resize`."""
    for pair in pairs:
        usable = usable_metrics(metrics, pair.clear is not None)
        metric = max(usable, key=lambda name: METRICS[name].smallest_side)
        if min(read_size(pair, resize)) < METRICS[metric].smallest_side:
            raise InputError(
                f"{pair.hazy.path} is too small for {metric}, which needs "
                f"{METRICS[metric].smallest_side} pixels a side. Remove it, or raise {option}."
            )
