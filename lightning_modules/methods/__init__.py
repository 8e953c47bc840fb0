"""Training methods, each a small LightningModule, and the optimisers and schedules that they use."""

from typing import TYPE_CHECKING

from data_shards.common.registry import Registry

if TYPE_CHECKING:  # Planning checks optimisers and schedules without importing Lightning.
    from lightning_modules.methods.base import TrainingMethod

METHODS: "Registry[TrainingMethod]" = Registry("training method", __name__)
