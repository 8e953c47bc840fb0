"""Agreement and CPU time of the metrics beside their references: `python -m benchmarks.paper_metrics`."""

import argparse
import statistics
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import safetensors.torch
import torch
from huggingface_hub import hf_hub_download
from torch import Tensor
from torchvision.models import AlexNet_Weights

from benchmarks import metric_references as references
from benchmarks.metric_references import Reference
from data_shards.errors import InputError
from data_shards.images.decoding import decode
from lightning_modules.metrics import METRICS
from lightning_modules.metrics.lpips import VGG

Pair = tuple[Tensor, Tensor]
SECONDS_OF_REPEATS = 5
MOST_REPEATS = 7


def read_pair(*files: Path) -> Pair:
    """A half-dehazed image, which does not lie on 8-bit levels, and the clear one."""
    hazy, clear = (torch.tensor(decode(file.read_bytes())).permute(2, 0, 1) / 255 for file in files)
    return hazy.lerp(clear, 0.53).contiguous(), clear.contiguous()


def contenders(basicsr: Path | None, only: Sequence[str]) -> Iterator[tuple[str, str, Reference]]:
    """Each metric's name, its reference's name, and that reference."""
    yield "psnr_y", "scikit-image", references.scikit_image_psnr_y
    yield "ssim_y", "scikit-image", references.scikit_image_ssim_y
    yield "haze_density", "SciPy", references.scipy_haze_density
    if basicsr:
        yield from ((name, "BasicSR", each) for name, each in references.basicsr_metrics(basicsr).items())
    else:
        print("NIQE is left out. To compare it, give --basicsr a clone of BasicSR.")
    weights = {
        "lpips_alex": ("alex", AlexNet_Weights.IMAGENET1K_V1.get_state_dict),
        "lpips": ("vgg", lambda: safetensors.torch.load_file(hf_hub_download(VGG, "model.safetensors"))),
    }
    for name, (network, load) in weights.items():
        if (not only or name in only) and is_available(name):
            yield name, "lpips", references.authors_lpips(network, load())


def is_available(name: str) -> bool:
    try:
        METRICS.build(name)
    except InputError as error:
        print(f"{name} is left out: {error}")
        return False
    return True


def compare(ours: Reference, theirs: Reference, small: Sequence[Pair], large: Pair) -> tuple[float, ...]:
    """The largest difference of the scores, and each one's median CPU milliseconds, timed in turn."""
    gaps = [abs(ours(*pair) - theirs(*pair)) for pair in small]
    times: list[list[float]] = [[], []]
    while len(times[0]) < MOST_REPEATS and sum(map(sum, times)) < SECONDS_OF_REPEATS:
        scores = []
        for metric, taken in zip((ours, theirs), times, strict=True):
            start = time.process_time()
            scores.append(metric(*large))
            taken.append(time.process_time() - start)
        gaps.append(abs(scores[0] - scores[1]))
    return max(gaps), *(1000 * statistics.median(taken) for taken in times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds NH-HAZE, and full-size pairs of it")
    parser.add_argument("--basicsr", type=Path, help="a clone of BasicSR")
    parser.add_argument("only", nargs="*", help="names of metrics")
    options = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    reduced, full = options.data / "NH-HAZE", options.data / "full-size"
    small = [read_pair(reduced / f"0{scene}_hazy.png", reduced / f"0{scene}_GT.png") for scene in (1, 2, 3)]
    large = read_pair(full / "hazy/51.png", full / "gt/51.png")
    print(f"CPU time for a {large[0].shape[2]}x{large[0].shape[1]} image, on one core")
    print(f"{'Metric':<18}{'Reference':<14}{'Difference':>10}{'Ours, ms':>10}{'Its, ms':>10}{'Speed':>8}")
    for name, source, reference in contenders(options.basicsr, options.only):
        if (not options.only or name in options.only) and is_available(name):
            gap, ours, theirs = compare(METRICS.build(name), reference, small, large)
            print(f"{name:<18}{source:<14}{gap:>10.1e}{ours:>10.0f}{theirs:>10.0f}{theirs / ours:>7.1f}x")


if __name__ == "__main__":
    main()
