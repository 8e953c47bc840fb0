"""Independent implementations of our metrics. Each takes the output and the clear image, as 3 x H x W."""

import importlib
import os
import sys
import warnings
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import lpips
import numpy as np
import torch
from scipy.ndimage import minimum_filter
from skimage.color import rgb2ycbcr
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from torch import Tensor
from torchvision import models

Reference = Callable[[Tensor, Tensor], float]


def scikit_image_psnr_y(output: Tensor, clear: Tensor) -> float:
    return peak_signal_noise_ratio(_y(clear), _y(output), data_range=255)


def scikit_image_ssim_y(output: Tensor, clear: Tensor) -> float:
    return structural_similarity(
        _y(output), _y(clear), data_range=255, gaussian_weights=True, use_sample_covariance=False
    )


def _y(image: Tensor) -> np.ndarray:
    return rgb2ycbcr(image.permute(1, 2, 0).numpy())[..., 0].astype(np.float64)


def scipy_haze_density(output: Tensor, _: Tensor) -> float:
    """He, Sun and Tang's formulas in SciPy. No library has this score."""
    image = (255 * output).round().permute(1, 2, 0).numpy().clip(1)
    dark = minimum_filter(image.min(2), 15, mode="nearest")
    airlight = image[dark >= np.sort(dark, None)[-dark.size // 1000]].mean(0, dtype=np.float64)
    return minimum_filter((image / airlight).min(2), 15, mode="nearest").clip(0, 1).mean()


def authors_lpips(network: str, state: Mapping[str, Tensor]) -> Reference:
    """The `lpips` package on "vgg" or "alex". It is handed the classifier's weights, so it downloads none."""
    builder = {"vgg": "vgg16", "alex": "alexnet"}[network]
    with torch.device("meta"):
        features = models.get_model(builder).features
    features.load_state_dict({name: state[f"features.{name}"] for name in features.state_dict()}, assign=True)
    with (
        mock.patch.object(models, builder, return_value=SimpleNamespace(features=features)),
        # The package's own calibration file is in a format that torch no longer opens by default.
        mock.patch.dict(os.environ, TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD="1"),
        warnings.catch_warnings(action="ignore"),
    ):
        model = lpips.LPIPS(net=network, verbose=False)
    return torch.no_grad()(lambda output, clear: model(output[None], clear[None], normalize=True).item())


def basicsr_metrics(clone: Path) -> dict[str, Reference]:
    """From a copy of BasicSR's source. It cannot be installed on this Python, and only its metrics import."""
    package = ModuleSpec("basicsr", None, is_package=True)
    package.submodule_search_locations = [str(clone / "basicsr")]
    sys.modules["basicsr"] = module_from_spec(package)
    with warnings.catch_warnings(action="ignore"):
        metrics = importlib.import_module("basicsr.metrics")

    def files(*images: Tensor) -> list[np.ndarray]:
        return [image.mul(255).round_().byte().permute(1, 2, 0).numpy()[..., ::-1] for image in images]

    return {
        "psnr_y_crop4_8bit": lambda *pair: metrics.calculate_psnr(*files(*pair), 4, test_y_channel=True),
        "ssim_y_crop4_8bit": lambda *pair: metrics.calculate_ssim(*files(*pair), 4, test_y_channel=True),
        "niqe": lambda output, _: metrics.calculate_niqe(*files(output), 0, convert_to="gray"),
        "niqe_y": lambda output, _: metrics.calculate_niqe(*files(output), 0),
    }
