"""Scores of one dehazed image, built by name."""

from data_shards.common.registry import Registry
from lightning_modules.metrics.base import Metric

METRICS: Registry[Metric] = Registry("metric", __name__)
