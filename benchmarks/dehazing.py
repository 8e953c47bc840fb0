"""`dehaze` and `export` against their targets: `python -m benchmarks.dehazing PHOTOS MODEL`.

PHOTOS is a folder of hazy photos, and MODEL a trained network, such as an `ffa_net` of a few blocks.
"""

import argparse
import tempfile
import time
from pathlib import Path

import cv2
import torch
from skimage.metrics import peak_signal_noise_ratio

import sweeps
from benchmarks.measuring import HAZESWEEP, python, write_sweep
from data_shards.images.decoding import Image, decode, encode_png
from data_shards.ingest.files import images_among
from lightning_modules.deployment.inference import Restorer
from lightning_modules.deployment.onnx_graph import checked_graph
from lightning_modules.hardware.devices import best_device
from lightning_modules.networks import NETWORKS
from lightning_modules.networks.building import build_model, resolve_model
from lightning_modules.scoring.sources import as_tensor
from lightning_modules.weights.checkpoints import exported_checkpoint
from sweeps.evaluation.lookup import find_model


def agreement(model: str, photos: list[Image], tiles: list[int]) -> None:
    dehazer = find_model(model).dehazer
    for photo in photos:
        whole = Restorer(dehazer, 0, False, False)(photo).image
        for tile in tiles:
            psnr = peak_signal_noise_ratio(whole, Restorer(dehazer, tile, False, False)(photo).image)
            print(f"{photo.shape[1]}x{photo.shape[0]} in tiles of {tile}: {psnr:.1f} dB (target: 40)")


def memory(model: str, photo: Image, scratch: Path) -> None:
    (path := scratch / "large.png").write_bytes(encode_png(photo))
    seconds, peak = python(*HAZESWEEP, "dehaze", model, path, scratch / "large")
    print(f"Peak resident memory: {peak / 1024:.2f} GiB (target: under 4), in {seconds:.0f} s")


def small_ffa_net(data: Path, scratch: Path) -> str:
    trial = {"model": {"name": "ffa_net", "blocks": 1}, "crop": 48, "batch": 4, "lr": 5e-4, "steps": 200}
    sweep = write_sweep(scratch / "ffa.yaml", {"sources": {"only": data}, "trial": trial})
    return sweeps.train(sweep, scratch / "ffa").folder


def overhead(photos: list[Image], count: int, scratch: Path) -> None:
    """The bare network gets tensors that are ready on its device. Its speed ignores its weights."""
    description, device, bare = resolve_model("gunet"), best_device(), 0.0
    network = build_model(description).eval()
    (model := scratch / "gunet.safetensors").write_bytes(exported_checkpoint(description, network, None))
    (folder := scratch / "photos").mkdir()
    with torch.no_grad():
        network.to(device)(as_tensor(photos[0], device))
        for index in range(count):
            photo = photos[index % len(photos)]
            (folder / f"{index}.png").write_bytes(encode_png(photo))
            hazy, began = as_tensor(photo, device), time.perf_counter()
            network(hazy)[0, 0, 0, 0].item()
            bare += time.perf_counter() - began
    began = time.perf_counter()
    sweeps.dehaze(model, folder, scratch / "call")
    called = time.perf_counter()
    python(*HAZESWEEP, "dehaze", model, folder, scratch / "command")
    print(f"{count} photos through the bare gunet on {device.type}: {bare:.1f} s")
    for label, seconds in (("sweeps.dehaze", called - began), ("The command", time.perf_counter() - called)):
        print(f"{label}: {seconds:.1f} s, {seconds / bare:.2f}x (target: at most 1.2x)")


def exports() -> None:
    """At default options, with weights stirred so that no network is near the identity."""
    for name in NETWORKS.names():
        torch.manual_seed(0)
        dehazer = build_model(resolve_model(name)).eval()
        if dehazer.why_not_onnx:
            print(f"{name}: declines")
            continue
        for parameter in dehazer.parameters():
            parameter.data += 0.003 * torch.randn_like(parameter)
        began = time.perf_counter()
        difference = checked_graph(dehazer)[1]
        print(f"{name}: within {difference:.1e} (target: 1e-4), in {time.perf_counter() - began:.0f} s")


def main() -> None:
    parts = ["memory", "agreement", "overhead", "onnx"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("model", help="A trained network.")
    parser.add_argument(
        "--train", action="store_true", help="MODEL is a dataset to train a small ffa_net on."
    )
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--scale", type=float, default=1, help="Shrinks every image, for a quick try.")
    parser.add_argument("--tiles", type=int, nargs="+", default=[1024, 512])
    parser.add_argument("--count", type=int, default=24, help="Photos in the timed folder.")
    options = parser.parse_args()

    def resized(photo: Image, *size: int) -> Image:
        return cv2.resize(photo, [round(side * options.scale) for side in size])

    paths = images_among(map(str, options.photos.iterdir()))[:3]
    photos = [resized(decode(Path(path).read_bytes()), 1600, 1200) for path in paths]
    with tempfile.TemporaryDirectory() as scratch:
        if options.train:
            options.model = small_ffa_net(Path(options.model).resolve(), Path(scratch))
        if "memory" in options.only:
            memory(options.model, resized(photos[0], 5000, 3000), Path(scratch))
        if "agreement" in options.only:
            agreement(options.model, photos, options.tiles)
        if "overhead" in options.only:
            overhead(photos, options.count, Path(scratch))
    if "onnx" in options.only:
        exports()


if __name__ == "__main__":
    main()
