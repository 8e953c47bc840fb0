"""Augmentations of a pair. A new one is a file here that registers a `Geometric` or a `Photometric`."""

from data_shards.augment.operation import Operation
from data_shards.common.registry import Registry

OPERATIONS: Registry[Operation] = Registry("augmentation", __name__)
