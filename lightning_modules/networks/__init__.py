"""The dehazers, built by name. To add one, register a `Dehazer` in a new file here."""

from data_shards.common.registry import Registry
from lightning_modules.dehazer import Dehazer

NETWORKS: Registry[Dehazer] = Registry("model", __name__)
