"""PSNR, SSIM and the SSIM loss on one CPU core, beside the libraries: `python -m benchmarks.scoring`."""

import statistics
import time
from collections.abc import Callable

import cv2
import numpy as np
import pytorch_msssim  # type: ignore[import-untyped]
import torch
from rich.console import Console
from rich.table import Table
from skimage import data
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from torch import Tensor
from torchmetrics.functional import image as torchmetrics

from lightning_modules.losses import LOSSES
from lightning_modules.losses.base import Comparison
from lightning_modules.metrics import METRICS

Contenders = dict[str, Callable[[], object]]
REPEATS = 7


def photo_pair(height: int, width: int) -> tuple[Tensor, Tensor]:
    photo = cv2.resize(data.astronaut(), (width, height))
    clear = torch.from_numpy(photo).permute(2, 0, 1).contiguous() / 255
    return 0.7 * clear + 0.2 + 0.05 * torch.rand_like(clear), clear


def scoring(height: int, width: int) -> Contenders:
    output, clear = photo_pair(height, width)
    psnr, ssim = METRICS.build("psnr"), METRICS.build("ssim")
    arrays = np.asarray(output), np.asarray(clear)
    return {
        "hazesweep": lambda: (psnr(output, clear), ssim(output, clear)),
        "torchmetrics": lambda: (
            torchmetrics.peak_signal_noise_ratio(output, clear, data_range=1.0),
            torchmetrics.structural_similarity_index_measure(output[None], clear[None], data_range=1.0),
        ),
        "scikit-image": lambda: (
            peak_signal_noise_ratio(*arrays, data_range=1),
            structural_similarity(
                *arrays, data_range=1, channel_axis=0, gaussian_weights=True, use_sample_covariance=False
            ),
        ),
    }


def training(batch: int, crop: int) -> Contenders:
    output, clear = (image.repeat(batch, 1, 1, 1) for image in photo_pair(crop, crop))
    output.requires_grad_()
    loss = LOSSES.build("ssim")
    measure = torchmetrics.structural_similarity_index_measure
    return {
        "hazesweep": lambda: torch.autograd.grad(loss(Comparison(output, clear, clear)), output),
        "torchmetrics": lambda: torch.autograd.grad(measure(output, clear, data_range=1.0), output),
        "pytorch-msssim": lambda: torch.autograd.grad(pytorch_msssim.ssim(output, clear, 1), output),
    }


def milliseconds(work: Callable[[], object]) -> float:
    """The median CPU time, after one call to warm up."""
    work()
    times = []
    for _ in range(REPEATS):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return 1000 * statistics.median(times)


def compare(title: str, rows: dict[str, Contenders]) -> Table:
    table = Table("Input", *next(iter(rows.values())), "Against the faster", title=f"{title}, CPU ms")
    for label, contenders in rows.items():
        ours, *others = map(milliseconds, contenders.values())
        table.add_row(label, *(f"{value:.1f}" for value in (ours, *others)), f"{min(others) / ours:.1f}x")
    return table


def main() -> None:
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    pairs = {
        f"{width}x{height}": scoring(height, width)
        for width, height in ((1600, 1200), (400, 300), (100, 100))
    }
    batches = {f"{batch}x3x{crop}x{crop}": training(batch, crop) for batch, crop in ((2, 240), (8, 64))}
    Console().print(compare("PSNR and SSIM of one pair", pairs))
    Console().print(compare("SSIM loss, forward and backward", batches))


if __name__ == "__main__":
    main()
