"""Cuts a flipped, rotated or scaled window out of an image, in one pass and without padding."""

from collections.abc import Sequence

import cv2
import numpy as np

from data_shards.images.decoding import Image

Size = tuple[int, ...]
Window = tuple[slice, slice]
Matrix = Sequence[float]
"""Row by row, the 2 x 2 map from an offset (x, y) in the crop to one in the image."""


def is_sideways(matrix: Matrix) -> bool:
    return abs(matrix[1]) > abs(matrix[0])


def exact_window(size: Size, matrix: Matrix, down: float, across: float, crop: Size) -> Window | None:
    """The rows and columns that make the crop, if they need only be flipped or turned.

    `down` and `across`, in [0, 1), place the window within the room that an image of `size` leaves it.
    """
    if (abs(matrix[0]), abs(matrix[1]), abs(matrix[2]), abs(matrix[3])) not in ((1, 0, 0, 1), (0, 1, 1, 0)):
        return None
    height, width = crop[::-1] if matrix[1] else crop
    spare_rows, spare_columns = size[0] - height, size[1] - width
    if spare_rows < 0 or spare_columns < 0:
        return None
    top, left = int(down * (spare_rows + 1)), int(across * (spare_columns + 1))
    return slice(top, top + height), slice(left, left + width)


def orient(window: Image, matrix: Matrix, out: Image) -> None:
    """Copy an exact window's pixels into `out`, flipped and turned."""
    xx, xy, yx, yy = matrix
    if xx:
        _flip(window, xx, yy, out)
    else:
        # Row by row first: reading columns straight from the image waits on memory at every pixel.
        rows = np.empty(window.shape, np.uint8)
        _flip(window, xy, yx, rows)
        cv2.transpose(rows, dst=out)


def _flip(image: Image, x_sign: float, y_sign: float, out: Image) -> None:
    # NumPy copies whole rows quickly, but reverses a row of three-byte pixels slowly.
    if x_sign < 0:
        cv2.flip(image, 1 if y_sign > 0 else -1, dst=out)
    elif y_sign < 0:
        cv2.flip(image, 0, dst=out)
    else:
        out[...] = image


def resample(image: Image, matrix: Matrix, down: float, across: float, out: Image) -> None:
    """Fill `out` from any window of the image, bilinearly."""
    linear = np.reshape(matrix, (2, 2))
    image_span, crop_span = np.array(image.shape[1::-1]) - 1, np.array(out.shape[1::-1]) - 1
    extent = np.abs(linear) @ crop_span
    # A window that would reach outside the image shrinks until it fits.
    shrink = min(1, (image_span / np.maximum(extent, 1e-9)).min())
    linear, extent = shrink * linear, shrink * extent
    centre = extent / 2 + (image_span - extent) * (across, down)
    cv2.warpAffine(
        image,
        np.column_stack([linear, centre - linear @ crop_span / 2]),
        out.shape[1::-1],
        dst=out,
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
