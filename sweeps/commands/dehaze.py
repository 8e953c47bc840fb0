import csv
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from data_shards.common.extras import require_extra
from data_shards.common.progress import Progress, silent
from data_shards.errors import InputError
from data_shards.ingest.names import some
from lightning_modules.deployment.inference import Restorer
from lightning_modules.jobs.schema import Options
from sweeps.common.paths import PathLike
from sweeps.common.text import inert
from sweeps.deployment.dehazing import Dehazed, Failure, Pipeline
from sweeps.deployment.destinations import check_destinations
from sweeps.deployment.inputs import Listing, list_inputs
from sweeps.evaluation.lookup import FoundModel, find_model


class Dehazing(BaseModel):
    model: Options
    device: str
    outputs: list[Dehazed]
    failed: list[Failure]
    classes: Path | None
    """The table of each image's class and confidence."""
    notes: list[str]


def dehaze(
    model: PathLike,
    input: PathLike,
    out: PathLike,
    *,
    weights: PathLike | None = None,
    overrides: Sequence[str] = (),
    tile: int | None = None,
    side_by_side: bool = False,
    maps: bool = False,
    classes: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Dehazing:
    """Dehaze the image, video or folder `input` into `out`. A folder's unreadable files go in `failed`.

    `model` is a run folder, a checkpoint, or a name with optional `weights`. `overrides` set its options, as
    in `strength=0.8`. `tile` is the largest tile side in pixels, or 0 for no tiles; by default only images
    that do not fit in memory are tiled. `side_by_side`, `maps` and `classes` also write a comparison picture,
    depth and transmission maps, and a routed model's haze classes. `overwrite` replaces earlier outputs.
    """
    listing = list_inputs(Path(input), Path(out))
    if any(item.is_video for item in listing.items):
        require_extra("video", "a video", "av")
    found = find_model(model, weights, overrides)
    restorer = Restorer(found.dehazer, tile, maps, classes, progress)
    pipeline = Pipeline(restorer, side_by_side, progress)
    targets = [target for item in listing.items for target in pipeline.targets(item)]
    sources = [item.source for item in listing.items]
    check_destinations(targets + [listing.table] * classes, sources, overwrite)
    results = list(pipeline.run(listing.items))
    outputs = [result for result in results if isinstance(result, Dehazed)]
    failed = [result for result in results if isinstance(result, Failure)]
    if failed and not Path(input).is_dir():
        raise InputError(f"{input} was not dehazed: {failed[0].reason}.")
    table = listing.table if classes and outputs else None
    if table:
        _write_classes(outputs, table)
    return Dehazing(
        model=found.description,
        device=restorer.device.type,
        outputs=outputs,
        failed=failed,
        classes=table,
        notes=_notes(found, listing, outputs),
    )


def _write_classes(outputs: Sequence[Dehazed], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(["image", "frame", "class", "confidence"])
        for output in outputs:
            name = inert(output.output.relative_to(path.parent).as_posix())
            for frame, haze in enumerate(output.classes, 1):
                writer.writerow([name, frame, haze.name, haze.confidence])


def _notes(model: FoundModel, listing: Listing, outputs: Sequence[Dehazed]) -> list[str]:
    notes = [*model.notes, *model.assumptions]
    notes += [
        f"{output.input} ({output.width}x{output.height}) was tiled, at up to {output.tile} pixels a side."
        for output in outputs
        if output.tile
    ]
    if model.resize and any(max(output.height, output.width) > model.resize for output in outputs):
        notes.append(f"The model was trained on images shrunk to {model.resize} px, but ran at full size.")
    if listing.ignored:
        notes.append(f"Skipped files that are not a known type of image or video: {some(listing.ignored)}.")
    return notes
