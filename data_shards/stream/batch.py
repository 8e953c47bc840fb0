"""One batch of the training stream."""

from typing import NamedTuple


class Batch[Array](NamedTuple):
    """The fields are NumPy arrays in the stream, and tensors after a `DataLoader` has converted them."""

    hazy: Array
    """uint8, N x H x W x 3."""
    clear: Array
    source: Array
    """int64, N: each sample's index in the stream's `names`."""
    pair: Array
    """int64, N: each sample's index in its source's reader."""
    size: Array
    """int64, N x 2: each sample's height and width. Unequal whole images sit top-left, padded with zeros."""
