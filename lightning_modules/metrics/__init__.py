"""Image quality metrics, built by name. To add one, register a `Metric` in a file here."""

from data_shards.common.registry import Registry
from lightning_modules.metrics.base import Metric

METRICS: Registry[Metric] = Registry("metric", __name__)
