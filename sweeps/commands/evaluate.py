from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from data_shards.common.plugins.code import Code, using
from data_shards.common.plugins.references import references_in
from data_shards.common.progress import Progress, silent
from data_shards.detection.reading import is_detection_set
from data_shards.errors import InputError, unknown
from data_shards.ingest.unpaired import is_album
from data_shards.storage.pairs import PairReader
from data_shards.storage.shard_reader import open_manifest
from lightning_modules.detection.scoring import score_detection
from lightning_modules.hardware.devices import best_device
from lightning_modules.jobs.schema import ImageScores
from lightning_modules.layers.pixel_range import range_text
from lightning_modules.metrics import METRICS, usable_metrics
from sweeps.common.paths import PathLike
from sweeps.config.model import PHOTO_METRIC
from sweeps.evaluation.datasets import count_seen, dataset_shards, run_shards
from sweeps.evaluation.detection import evaluate_detection
from sweeps.evaluation.detection_set import run_detection
from sweeps.evaluation.external_row import add_row, check_addition, external_settings
from sweeps.evaluation.lookup import FoundModel, find_model, is_name, is_run
from sweeps.evaluation.measurement import (
    check_sizes,
    explaining_failures,
    metric_names,
    score_hazy_photos,
    score_model,
    summarise,
)
from sweeps.evaluation.outputs import score_outputs
from sweeps.evaluation.range_advice import range_advice
from sweeps.evaluation.result import DetectionEvaluation, Evaluation, write_csv
from sweeps.record.code_copy import run_code
from sweeps.record.record import Record, read_record

Split = Literal["test", "val", "all"]


def evaluate(
    model: PathLike,
    data: PathLike,
    *,
    split: Split | None = None,
    metrics: Sequence[str] = (),
    weights: PathLike | None = None,
    overrides: Sequence[str] = (),
    resize: int | None = None,
    csv: PathLike | None = None,
    add: str | None = None,
    hazy_only: bool = False,
    detector: PathLike | None = None,
    classes: Mapping[str, str] | None = None,
    confidence: float | None = None,
    pictures: PathLike | None = None,
    progress: Progress = silent,
) -> Evaluation | DetectionEvaluation:
    """Score `model` on `data`, which is shards, a raw dataset, or a run folder for all its sources.

    `model` is a run folder, a checkpoint, a folder of outputs, or a name with optional `weights`. `overrides`
    set its options, as in `strength=0.8`. `split` is `test` by default, and `metrics` add to PSNR and SSIM.
    `resize` is the longest side: the run's by default, or 0 for full size. `csv` gets each image's scores.
    `add` scores the validation split of the run in `data`, and adds a leaderboard row of that name.

    With `hazy_only`, `data` is hazy photos with no ground truth, and by default all are scored. So is one
    folder of images in which no name marks a clear side.

    If `data` is a VOC or COCO set, `detector` is scored before and after dehazing, by default on all of it.
    `classes` renames classes, `confidence` is the boxes' threshold, and the folder `pictures` gets drawings.
    """
    if csv is not None and Path(csv).exists():
        raise InputError(f"{csv} already exists, and was left alone. Name another with --csv.")
    if split not in (None, "test", "val", "all"):
        raise unknown("split", split, ("test", "val", "all"))
    if resize and resize < 16:
        raise InputError(f"--resize {resize} is too small. Give 16 or more, or 0 for full size.")
    renames = classes and dict(classes)
    given = {"detector": detector and str(detector), "classes": renames, "confidence": confidence}
    options = {name: value for name, value in given.items() if value is not None}
    evaluation: Evaluation | DetectionEvaluation
    if hazy_only and (is_run(data) or add is not None):
        raise InputError("a run folder knows which of its sources are hazy photos. Leave out --hazy-only.")
    # A no-reference metric on a detection set scores its photos, unless a detector's option is given too.
    is_for_photos = not (options or pictures) and (hazy_only or _asks_no_reference(metrics))
    if not is_run(data) and not is_for_photos and is_detection_set(Path(data)):
        found = _model_or_outputs(model, weights, overrides)
        if found is None:
            raise InputError(f"{model} is not a run folder. A detection set takes a model, not its outputs.")
        if metrics or hazy_only or add is not None:
            raise InputError(
                f"{data} is a detection set, which takes no --metrics or --add. Remove that. To score its "
                "photos without a detector, give --hazy-only and none of the detector's options."
            )
        resize = (found.resize if resize is None else resize) or None
        folder = None if pictures is None else Path(pictures)
        evaluation = evaluate_detection(found, Path(data), options, split, resize, folder, progress)
    elif options or pictures is not None:
        raise InputError(
            f"--{next(iter(options), 'pictures')} goes with a detection set, and there are no VOC .xml files "
            f"or COCO .json file at {data}. Give such a set, or leave that out."
        )
    else:
        # A run's plugin metrics are loaded from the copy in its run folder.
        kept = run_code(read_record(data)) if is_run(data) else Code()
        with using(Code.gather(references_in(list(metrics)), Path())), using(kept):
            evaluation = _on_pairs(
                model, data, split, metrics, weights, overrides, resize, add, hazy_only, progress
            )
    if csv is not None:
        write_csv(evaluation.images, Path(csv))
    return evaluation


def _asks_no_reference(metrics: Sequence[str]) -> bool:
    with using(Code.gather(references_in(list(metrics)), Path())):
        return bool(usable_metrics((name for name in metrics if name in METRICS), is_paired=False))


def _on_pairs(
    model: PathLike,
    data: PathLike,
    split: Split | None,
    metrics: Sequence[str],
    weights: PathLike | None,
    overrides: Sequence[str],
    resize: int | None,
    add: str | None,
    hazy_only: bool,
    progress: Progress,
) -> Evaluation:
    run = read_record(data) if add is not None or is_run(data) else None
    if add is not None and (split not in (None, "val") or metrics or resize is not None):
        raise InputError("--add scores as the run does. Leave out --split, --metrics and --resize.")
    asked, metrics = metrics, metric_names([*(run.header.protocol.metrics if run else ()), *metrics])
    found = _model_or_outputs(model, weights, overrides)
    if run and add is not None:
        check_addition(run, add, settings := external_settings(add, found))
    if resize is None:
        resize = run.header.protocol.resize if run else found.resize if found else None
    trained_in = found.run if found else None
    # A model is validated on its own fold of its own run. Any other model, and any new row, gets fold 0.
    is_own = add is None and trained_in and (run or trained_in).header.id == trained_in.header.id
    fold = (found.fold or 0) if found and is_own else 0
    locations = (
        run_shards(run, progress) if run else dataset_shards(str(data), trained_in, hazy_only, progress)
    )
    manifests = [] if run else [open_manifest(location) for location in locations.values()]
    photos = [manifest for manifest in manifests if not manifest.is_paired]
    if photos:
        metrics = usable_metrics(metric_names([*metrics, PHOTO_METRIC]), is_paired=False)
    split = split or ("all" if photos else "test" if add is None else "val")
    readers = _readers(locations, run, trained_in, fold, split, resize or None, progress)
    check_sizes(readers, metrics)
    notes = [note for manifest in photos for note in manifest.notes if note.startswith("Warning")]
    notes += _photo_notes(readers, asked, run or trained_in)
    if photos and not hazy_only and is_album(str(data)):
        notes.append("If they are pairs, give --hazy and --clear to `hazesweep shard`, and score the shards.")
    notes += _cautions(found, readers, resize or None, ranked=add is not None) if found else []
    is_outside = not found or (bool(found.dehazer.parts()) and not trained_in)
    if run and split == "val" and is_outside and run.header.held_out:
        moved = sum(len(source.swapped) for source in run.header.sources.values())
        notes.append(
            f"{run.folder} is cross-validated, so {moved} of the scored pairs are from the datasets' usual "
            "training splits. A model that was trained on those has optimistic scores here."
        )
    about: dict[str, Any] = {}
    if found:
        scored, about = score_model(found, readers, metrics, progress, run.tiles if run else {})
        notes += _range_notes(found, readers)
        if run and add is not None and scored.tiles != run.tiles:
            raise InputError(
                f"this model needs smaller tiles here than {run.folder} was scored in, so its row would not "
                "be comparable. Add it on a machine with more memory."
            )
    else:
        scored, shrunk = score_outputs(Path(model), readers, metrics, progress)
        if shrunk:
            notes.append(f"{shrunk} full-size outputs were shrunk to {resize} pixels, like the ground truth.")
    if run and add is not None:
        row = replace(scored, scores=scored.scores | _detected(run, found, progress))
        add_row(run.folder, add, settings, found, row)
        notes.append(f"The result is now on the leaderboard of {run.folder}, as {add}.")
    hazy = score_hazy_photos(readers, metrics, progress)
    return summarise(scored, readers, split=split, hazy=hazy, notes=notes, **about)


def _photo_notes(readers: Mapping[str, PairReader], asked: Sequence[str], run: Record | None) -> list[str]:
    """Say which sources are taken for hazy photos, and refuse a metric that can score none of the sources."""
    photos = {name: reader for name, reader in readers.items() if not reader.is_paired}
    needy = [name for name in asked if METRICS[name].needs_reference]
    if needy and len(photos) == len(readers):
        raise InputError(
            f"{needy[0]} needs ground truth, and {next(iter(photos))} is hazy photos with none. Choose "
            f"--metrics from: {', '.join(usable_metrics(METRICS.names(), is_paired=False))}."
        )
    ranked_by = (
        {each.checksum for each in run.header.sources.values() if each.role == "objective"} if run else ()
    )
    notes = []
    for name, reader in photos.items():
        notes.append(
            f"{name} is scored as hazy photos with no ground truth. Noise and oversharpening can fool such "
            "scores, so look at the outputs too."
        )
        chosen_on = sum(pair.split == "val" for pair in reader.pairs)
        if run and chosen_on and open_manifest(reader.location).checksum in ranked_by:
            notes.append(
                f"{run.folder} ranks by {chosen_on} of those photos, so its winner's score is optimistic."
            )
    return notes


def _detected(run: Record, model: FoundModel | None, progress: Progress) -> ImageScores:
    if model is None or (task := run_detection(run, progress)) is None:
        return {}
    with explaining_failures():
        return score_detection(
            model.dehazer, task, "val", run.header.protocol.resize, best_device(), progress
        )


def _model_or_outputs(
    model: PathLike, weights: PathLike | None, overrides: Sequence[str]
) -> FoundModel | None:
    if is_name(model) or is_run(model) or not Path(model).is_dir():
        return find_model(model, weights, overrides)
    if weights is not None or overrides:
        raise InputError(f"{model} is a folder of outputs, which takes no --weights or --set. Remove that.")
    return None


def _readers(
    locations: Mapping[str, str],
    run: Record | None,
    trained_in: Record | None,
    fold: int,
    split: Split,
    resize: int | None,
    progress: Progress,
) -> dict[str, PairReader]:
    if run:
        recorded = run.header.on_fold(fold).sources
    else:
        known = trained_in.header.on_fold(fold).sources.values() if trained_in else ()
        by_checksum = {source.checksum: source for source in known if source.swapped}
        checksums = {name: open_manifest(location).checksum for name, location in locations.items()}
        recorded = {name: by_checksum[each] for name, each in checksums.items() if each in by_checksum}
    readers = {}
    for name, location in locations.items():
        source = recorded.get(name)
        is_whole = source and (source.role == "test" or not (source.paired or source.splits.get(split)))
        part: Split = "all" if is_whole else split
        masked, swapped = (source.unscored, source.swapped) if source and part == "val" else ([], [])
        if not open_manifest(location).split(part, swapped):
            raise InputError(f"{name} has no {split} pairs. Choose another --split, such as all.")
        readers[name] = PairReader(
            location, part, resize=resize, masked=masked, swapped=swapped, progress=progress
        )
    return readers


def _range_notes(model: FoundModel, readers: dict[str, PairReader]) -> list[str]:
    """A run folder knows the range that its weights were trained in. Other weights may need any."""
    if model.weights is None or model.run is not None:
        return []
    pairs = {reader.location: reader.pairs for reader in readers.values()}
    if (advice := range_advice(model.dehazer, pairs, best_device())) is None:
        return []
    options = (f"--set '{name}={range_text(pixels)}'" for name, pixels in advice.options().items())
    return [f"These weights {advice.finding()} add {' '.join(options)}."]


def _cautions(
    model: FoundModel, readers: dict[str, PairReader], resize: int | None, ranked: bool
) -> list[str]:
    notes = list(model.notes)
    if not model.dehazer.parts():
        return notes
    if model.run is None:
        return [*notes, "These weights are not in a run folder, so their training size and data are unknown."]
    if model.resize or resize:
        trained, scored = (
            f"shrunk to {side} pixels" if side else "at full size" for side in (model.resize, resize)
        )
        now = "and is scored the same way (--resize 0 is full size)"
        if trained != scored:
            now = f"but is scored {scored}"
        notes.append(f"The model was trained on images {trained}, {now}.")
    try:
        seen = count_seen(model.run, model.fold, {name: reader.pairs for name, reader in readers.items()})
    except InputError as error:
        unchecked = f"Whether {model.run.folder} trained on the scored photos cannot be checked: {error}"
        if ranked:
            raise InputError(unchecked) from None
        return [*notes, unchecked]
    if seen:
        leak = f"{seen} of the scored pairs show a photo from the training split of {model.run.folder}"
        if ranked:
            raise InputError(
                f"{leak}, so the comparison would be unfair. Train it with the same splits: make it a row of "
                "that sweep, or give the sweep `search.folds: 1` to keep the split that `train` uses."
            )
        notes.append(f"{leak}, so these scores may be optimistic.")
    return notes
