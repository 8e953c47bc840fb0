"""Image files as arrays."""

import cv2
import numpy as np
from numpy.typing import NDArray

from data_shards.errors import InputError

Image = NDArray[np.uint8]
"""Height x width x 3, RGB."""


def decode(data: bytes) -> Image:
    """An upright 8-bit RGB image from a file's bytes."""
    image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
    if image is None:
        raise InputError("it is not a readable image")
    return np.asarray(image, np.uint8)


def centre_crop(image: Image, height: int, width: int) -> Image:
    top, left = (image.shape[0] - height) // 2, (image.shape[1] - width) // 2
    return image[top : top + height, left : left + width]
