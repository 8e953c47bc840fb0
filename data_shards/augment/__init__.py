"""Augmentations of an image pair. To add one, register a `Geometric` or a `Photometric` in a file here."""

from data_shards.augment.operation import Operation
from data_shards.common.registry import Registry

OPERATIONS: Registry[Operation] = Registry("augmentation", __name__)
