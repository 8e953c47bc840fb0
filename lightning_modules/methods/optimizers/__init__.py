"""Optimisers by name or by import path."""

from data_shards.common.registry import Registry
from lightning_modules.methods.optimizers.base import OptimizerFactory

OPTIMIZERS: Registry[OptimizerFactory] = Registry("optimiser", __name__)
