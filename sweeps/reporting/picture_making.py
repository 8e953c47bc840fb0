"""Runs a checkpoint on a few validation images for the report. This module imports torch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import PIL.Image

from data_shards.common.files import replacing
from data_shards.common.progress import Progress
from data_shards.errors import InputError
from data_shards.images.decoding import Image
from data_shards.storage.pairs import PairReader
from lightning_modules.hardware.devices import best_device, is_out_of_memory
from lightning_modules.scoring.sources import as_tensor, evaluating
from lightning_modules.tensors import to_image
from lightning_modules.weights.checkpoints import load_dehazer
from sweeps.evaluation.datasets import run_shards
from sweeps.record.record import Record
from sweeps.reporting.pictures import Example

LONGEST_SIDE = 720


def make_pictures(record: Record, checkpoint: Path, examples: Sequence[Example], progress: Progress) -> None:
    """The model sees each image at the size at which it was scored. Only the pictures are shrunk."""
    locations, device = run_shards(record, progress), best_device()
    dehazer = load_dehazer(checkpoint).to(device)
    header = record.header.on_fold(record.fold_of(checkpoint) or 0)
    for done, example in enumerate(examples):
        progress("Making pictures", done, len(examples))
        source, resize = header.sources[example.source], header.protocol.resize
        split: Literal["all", "val"] = "all" if source.role == "test" else "val"
        reader = PairReader(
            locations[example.source], split, resize=resize, masked=source.unscored, swapped=source.swapped
        )
        hazy, clear = reader.images(example.index)
        try:
            with evaluating(dehazer):
                output = to_image(dehazer(as_tensor(hazy, device))[0])
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise InputError(f"{example.image} does not fit in this machine's memory.") from None
            raise
        for side, image in {"hazy": hazy, "output": output, "clear": clear}.items():
            if image is not None:
                _save(image, example.files[side])
    progress("Making pictures", len(examples), len(examples))


def _save(image: Image, path: Path) -> None:
    picture = PIL.Image.fromarray(image)
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    path.parent.mkdir(exist_ok=True)
    with replacing(path, durable=False) as file:
        picture.save(file, "JPEG", quality=90, subsampling=0)
