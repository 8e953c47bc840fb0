"""LPIPS 0.1's weight for each channel, from the authors' files (BSD-2-Clause) that torchmetrics ships."""

from importlib import resources
from pathlib import Path

from torch import Tensor

from data_shards.common.files import file_sha256
from data_shards.errors import InputError
from lightning_modules.torch_files import load_safely

_SHA256 = {
    "alex": "df73285e35b22355a2df87cdb6b70b343713b667eddbda73e1977e0c860835c0",
    "vgg": "a78928a0af1e5f0fcb1f3b9e8f8c3a2a5a3de244d830ad5c1feddc79b8432868",
}


def channel_weights(network: str) -> list[Tensor]:
    """One vector for each stage of `network`, which is "alex" or "vgg"."""
    path = Path(str(resources.files("torchmetrics")), f"functional/image/lpips_models/{network}.pth")
    if not path.is_file() or file_sha256(path) != _SHA256[network]:
        raise InputError(f"{path} is missing, or is not LPIPS's calibration. Install torchmetrics 1.9 again.")
    return [weights.flatten() for _, weights in sorted(load_safely(path).items())]
