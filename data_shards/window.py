"""Cutting a flipped, turned or scaled window out of an image, in one pass and with no border."""

from collections.abc import Sequence

import cv2
import numpy as np

from data_shards.images import Image

Matrix = Sequence[float]
"""Row by row, the 2 x 2 map from an offset (x, y) in the crop to one in the image."""


def is_sideways(matrix: Matrix) -> bool:
    return abs(matrix[1]) > abs(matrix[0])


def cut(image: Image, matrix: Matrix, down: float, across: float, out: Image) -> None:
    """Fill `out` from the image. `down` and `across`, in [0, 1), place the window within the room it has."""
    xx, xy, yx, yy = matrix
    straight = xy == yx == 0 and abs(xx) == abs(yy) == 1
    sideways = xx == yy == 0 and abs(xy) == abs(yx) == 1
    height, width = out.shape[1::-1] if sideways else out.shape[:2]
    spare_rows, spare_columns = image.shape[0] - height, image.shape[1] - width
    if not (straight or sideways) or spare_rows < 0 or spare_columns < 0:
        _resample(image, matrix, down, across, out)
        return
    top, left = int(down * (spare_rows + 1)), int(across * (spare_columns + 1))
    window = image[top : top + height, left : left + width]
    if straight:
        _flip(window, xx, yy, out)
    else:
        cv2.transpose(window, dst=out)
        if xy < 0 or yx < 0:
            _flip(out, yx, xy, out)


def _flip(image: Image, x_sign: float, y_sign: float, out: Image) -> None:
    # NumPy copies whole rows quickly, but reverses a row of three-byte pixels slowly.
    if x_sign < 0:
        cv2.flip(image, 1 if y_sign > 0 else -1, dst=out)
    elif y_sign < 0:
        cv2.flip(image, 0, dst=out)
    else:
        out[...] = image


def _resample(image: Image, matrix: Matrix, down: float, across: float, out: Image) -> None:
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
