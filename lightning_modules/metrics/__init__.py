"""Image quality metrics, built by name."""

from data_shards.common.registry import Registry
from lightning_modules.metrics.base import Metric

METRICS: Registry[Metric] = Registry("metric", __name__)
