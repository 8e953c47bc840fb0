"""Training methods. Each is a small LightningModule."""

from data_shards.common.registry import Registry
from lightning_modules.methods.base import TrainingMethod

METHODS: Registry[TrainingMethod] = Registry("training method", __name__)
