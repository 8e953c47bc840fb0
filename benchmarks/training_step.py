"""A training step through `train`, beside a bare PyTorch loop in eager float32. It needs no Ray.

python -m benchmarks.training_step --data FOLDER_OF_PAIRS

The bare loop has its batch in place already, and ours draws real crops. On a CPU the loss is L1 and SSIM.
On a GPU it is FFA-Net's L1, each option that might help is timed, and three seeds show what it does to PSNR.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

import sweeps
from benchmarks.measuring import write_sweep
from data_shards.stream.mixed_stream import MixedStream
from lightning_modules.hardware.devices import best_device
from lightning_modules.networks.building import build_model

CROP = 240
SSIM_WEIGHT = 0.2
GPU_OPTIONS = {
    "eager": ["resources.cuda_graph=false"],
    "defaults": [],
    "bfloat16": ["trial.precision=bfloat16"],
    "bfloat16, compiled": ["trial.precision=bfloat16", "resources.compile=true"],
}


def period(times: list[float]) -> float:
    """Of the later steps, which leaves out compiling."""
    return float(np.median(np.diff(times[len(times) // 3 :])))


def bare_step(trial: Mapping[str, Any]) -> float:
    device, times = best_device(), []
    network = build_model(trial["model"]).to(device).train()
    optimizer = torch.optim.Adam(network.parameters(), 1e-4)
    hazy, clear = torch.rand(2, trial["batch"], 3, CROP, CROP, device=device)
    for _ in range(trial["steps"]):
        times.append(time.perf_counter())
        output = network(hazy)
        loss = torch.nn.functional.l1_loss(output, clear)
        if "ssim" in trial["loss"]:
            from torchmetrics.functional.image import structural_similarity_index_measure

            loss += SSIM_WEIGHT * (1 - structural_similarity_index_measure(output, clear, data_range=1.0))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return period(times)


def our_step(data: Path, trial: Mapping[str, Any], overrides: list[str]) -> tuple[float, float, float]:
    """Seconds a step, the share of them spent waiting for data, and validation PSNR."""
    times, waits, next_batch = [], [], MixedStream.batch

    def timed(*arguments: Any) -> Any:
        times.append(time.perf_counter())
        batch = next_batch(*arguments)
        waits.append(time.perf_counter() - times[-1])
        return batch

    sweep = {"sources": {"only": {"path": data, "val": 2}}, "trial": {**trial, "crop": CROP}}
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(MixedStream, "batch", timed):
        board = sweeps.train(write_sweep(Path(folder, "sweep.yaml"), sweep), Path(folder, "run"), overrides)
    assert board.rows[0].status == "finished", board.rows[0].message
    return period(times), statistics.fmean(waits[len(waits) // 3 :]) / period(times), board.rows[0].score


def on_cpu(data: Path) -> None:
    for model, steps in (({"name": "gunet"}, 24), ({"name": "ffa_net", "blocks": 3}, 7)):
        trial = {"model": model, "batch": 2, "steps": steps, "loss": {"l1": 1, "ssim": SSIM_WEIGHT}}
        bare, (ours, waiting, _) = bare_step(trial), our_step(data, trial, [])
        speeds = f"bare {bare:.3f} s, hazesweep {ours:.3f} s: {bare / ours:.2f}x"
        print(f"{model['name']:8} {speeds}, {waiting:.1%} waiting", flush=True)


def on_gpu(data: Path, steps: int, batches: list[int]) -> None:
    torch.backends.cudnn.benchmark = True  # The baseline's best ordinary setting.
    trials = [
        {"model": {"name": "ffa_net"}, "batch": batch, "steps": steps, "loss": {"l1": 1}} for batch in batches
    ]
    baselines = [bare_step(trial) for trial in trials]
    torch.backends.cudnn.benchmark = False
    for trial, bare in zip(trials, baselines, strict=True):
        print(
            f"{torch.cuda.get_device_name()}, batch {trial['batch']}: bare {1000 * bare:.1f} ms", flush=True
        )
        for name, overrides in GPU_OPTIONS.items():
            runs = [our_step(data, {**trial, "seed": seed}, overrides) for seed in range(3)]
            (ours, waiting, psnr), spread = np.mean(runs, axis=0), np.std(runs, axis=0, ddof=1)[2]
            speed = f"{1000 * ours:6.1f} ms {bare / ours:4.1f}x, {waiting:.1%} waiting"
            print(f"  {name:20}{speed}, PSNR {psnr:.2f} ± {spread:.2f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--gpu-steps", type=int, default=90)
    parser.add_argument("--gpu-batches", type=int, nargs="+", default=[2, 16])
    arguments = parser.parse_args()
    if torch.cuda.is_available():
        on_gpu(arguments.data.resolve(), arguments.gpu_steps, arguments.gpu_batches)
    else:
        on_cpu(arguments.data.resolve())
