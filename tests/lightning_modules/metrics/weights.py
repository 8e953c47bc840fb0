"""Gives a metric its weights without a download."""

from pathlib import Path

import pytest
import torch
from torchvision.models import AlexNet_Weights

from lightning_modules.metrics.niqe_model import model_path
from tests.lightning_modules.losses.test_perceptual import WEIGHTS

NEED_WEIGHTS = ("lpips", "lpips_alex", "niqe", "niqe_y")
ALEXNET = {
    0: (64, 3, 11, 11),
    3: (192, 64, 5, 5),
    6: (384, 192, 3, 3),
    8: (256, 384, 3, 3),
    10: (256, 256, 3, 3),
}


def provide_weights(metric):
    """Skip the test if the weights are absent. AlexNet gets random ones, in the tests' own `TORCH_HOME`."""
    if metric == "lpips_alex":
        file = Path(torch.hub.get_dir(), "checkpoints", Path(AlexNet_Weights.IMAGENET1K_V1.url).name)
        if not file.exists():
            torch.save(random_alexnet(), file)
    elif metric == "lpips" and not isinstance(WEIGHTS, str):
        pytest.skip("the VGG weights are not in the hub cache; `make test` fetches them")
    elif metric.startswith("niqe") and not model_path().exists():
        pytest.skip("NIQE's model is not in .venv; `make test` fetches it")


def random_alexnet():
    generator = torch.Generator().manual_seed(0)
    return {
        f"features.{layer}.{part}": torch.randn(size, generator=generator) / 30
        for layer, shape in ALEXNET.items()
        for part, size in (("weight", shape), ("bias", shape[:1]))
    }
