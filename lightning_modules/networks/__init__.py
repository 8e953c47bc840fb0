"""One file per dehazer, built by name."""

from data_shards.common.registry import Registry
from lightning_modules.dehazer import Dehazer

NETWORKS: Registry[Dehazer] = Registry("model", __name__)
