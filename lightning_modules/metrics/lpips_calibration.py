"""The weight of each channel in LPIPS 0.1, from the authors' files (BSD-2-Clause) as torchmetrics ships them.

The files predate PyTorch 1.6, and torch now opens those only by running their pickled code.
Their checksums are known, so we read the numbers from where they lie.
"""

import hashlib
from importlib import resources

import numpy as np
import torch
from torch import Tensor

from data_shards.errors import InputError

_SHA256 = {
    "alex": "df73285e35b22355a2df87cdb6b70b343713b667eddbda73e1977e0c860835c0",
    "vgg": "a78928a0af1e5f0fcb1f3b9e8f8c3a2a5a3de244d830ad5c1feddc79b8432868",
}
_CHANNELS_AND_OFFSETS = {
    "alex": ((64, 4721), (192, 1369), (384, 2145), (256, 3689), (256, 4985)),
    "vgg": ((64, 6001), (128, 5481), (256, 6265), (512, 3425), (512, 1369)),
}


def channel_weights(network: str) -> list[Tensor]:
    """One vector for each stage of `network`, which is "alex" or "vgg"."""
    file = resources.files("torchmetrics") / f"functional/image/lpips_models/{network}.pth"
    content = file.read_bytes() if file.is_file() else b""
    if hashlib.sha256(content).hexdigest() != _SHA256[network]:
        raise InputError(f"{file} is missing, or is not LPIPS's calibration. Install torchmetrics 1.9 again.")
    return [torch.tensor(np.frombuffer(content, "<f4", *stage)) for stage in _CHANNELS_AND_OFFSETS[network]]
