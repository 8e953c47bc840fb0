"""Training losses, built by name. To add one, register a `Loss` in a file here."""

from data_shards.common.registry import Registry
from lightning_modules.losses.base import Loss

LOSSES: Registry[Loss] = Registry("loss", __name__)
