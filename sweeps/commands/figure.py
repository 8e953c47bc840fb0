from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from data_shards.common.files import replacing
from data_shards.common.plugins.code import Code, using
from data_shards.common.plugins.references import is_reference
from data_shards.common.progress import Progress, silent
from data_shards.errors import InputError
from lightning_modules.metrics import check_image_sizes, usable_metrics
from lightning_modules.scoring.sources import image_scorer
from sweeps.analysis.comparability import common_header
from sweeps.analysis.contenders import Contender
from sweeps.analysis.means import Split
from sweeps.analysis.selection import choose, methods
from sweeps.common.paths import PathLike
from sweeps.deployment.destinations import check_destinations
from sweeps.evaluation.datasets import run_reader, run_shards
from sweeps.evaluation.measurement import explaining_failures
from sweeps.record.entries import Header, SourceRecord
from sweeps.record.record import Record
from sweeps.reporting.afterwards import paper_split, read_runs, require_test_split
from sweeps.reporting.paper.caption import metric_title
from sweeps.reporting.paper.drawing import Column, draw_figure
from sweeps.reporting.paper.panels import Panel, folder_panels, image_panel, model_panels, row_checkpoint
from sweeps.reporting.paper.scenes import find_scenes

DEFAULT_METHODS = 4


class Figure(BaseModel):
    png: Path
    pdf: Path
    split: Split
    columns: list[str]
    images: list[str]
    """Each image with its crops, as the argument `images` takes it."""
    scores: list[list[dict[str, float]]]
    """By column and then by image. The ground truth has none."""


def figure(
    run: PathLike,
    *others: PathLike,
    out: PathLike = "figure",
    images: Sequence[str] = (),
    rows: Sequence[str] = (),
    split: Split | None = None,
    metrics: Sequence[str] | None = None,
    zoom: bool = True,
    run_code: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Figure:
    """Write `out`.png and `out`.pdf: a column for each method, and a row for each image with zoomed crops.

    `images` are written `[SOURCE/]FILE[@X,Y,W,H...]`, and default to the first test image of each source.
    `rows` are written `LABEL[=NAME]`, or `FOLDER[=NAME]` for another method's outputs, and default to the
    best four. `metrics` are printed under each picture. `run_code` lets a run folder's plugins run.
    """
    targets = _targets(Path(out))
    check_destinations(list(targets.values()), (), overwrite)
    records = read_runs([run, *others])
    header, split = common_header(records), split or paper_split(records)
    if split == "test":
        require_test_split(records)
    shown = _methods(records, header, rows)
    checkpoints = [
        row_checkpoint(each, split, run_code) if isinstance(each, Contender) else each for each, _ in shown
    ]
    readers = {
        name: run_reader(records[0], name, location, _shown_split(header.sources[name], split), 0)
        for name, location in run_shards(records[0], progress).items()
        if name in header.sources
    }
    scenes = find_scenes(readers, images, split, zoom)
    names = _default_metrics(header) if metrics is None else list(dict.fromkeys(metrics))
    with using(Code.gather(filter(is_reference, names), Path())), explaining_failures():
        for scene in scenes:
            if usable := usable_metrics(names, scene.clear is not None):
                reader = readers[scene.source]
                check_image_sizes(
                    [reader.pairs[scene.index]], reader.resize, usable, "`resize` in a new sweep"
                )
        score = image_scorer(names)
        panels = [[image_panel(scene.hazy, scene, score) for scene in scenes]]
        for done, ((method, _), path) in enumerate(zip(shown, checkpoints, strict=True)):
            progress("Dehazing", done, len(shown))
            if isinstance(method, Contender):
                panels.append(model_panels(method, path, scenes, score))
            else:
                panels.append(folder_panels(path, readers, scenes, score))
        progress("Dehazing", len(shown), len(shown))
    for panel in (each for column in panels for each in column if metrics is None and "psnr" in each.scores):
        panel.scores = {"psnr": panel.scores["psnr"]}
    titles = [["Hazy input"], *(title for _, title in shown)]
    columns = [
        Column(title, [each.image for each in column], list(map(_caption, column)))
        for title, column in zip(titles, panels, strict=True)
    ]
    if any(scene.clear is not None for scene in scenes):
        columns.append(Column(["Ground truth"], [scene.clear for scene in scenes], [[]] * len(scenes)))
    for format, content in draw_figure(scenes, columns).items():
        targets[format].parent.mkdir(parents=True, exist_ok=True)
        with replacing(targets[format], durable=False) as file:
            file.write(content)
    return Figure(
        **targets,
        split=split,
        columns=[", ".join(column.title) for column in columns],
        images=[scene.written for scene in scenes],
        scores=[[each.scores for each in column] for column in panels],
    )


def _shown_split(source: SourceRecord, split: Split) -> Split:
    """Hazy photos in the objective may have no test split. They never train, so the others can be shown."""
    return split if source.paired or source.splits["test"] else "val"


def _targets(out: Path) -> dict[str, Path]:
    stem = out.with_suffix("") if out.suffix.lower() in (".png", ".pdf") else out
    stem = stem / "figure" if stem.is_dir() else stem
    return {format: stem.with_name(f"{stem.name}.{format}") for format in ("png", "pdf")}


def _methods(
    records: Sequence[Record], header: Header, asked: Sequence[str]
) -> list[tuple[Contender | Path, list[str]]]:
    """Each column's row or folder of outputs, with the lines of its title."""
    folders = {place: found for place, text in enumerate(asked) if (found := _folder(records, text))}
    labels = [text for place, text in enumerate(asked) if place not in folders]
    chosen = choose(records, labels, None) if labels or not asked else []
    if not asked:
        models = [each for each in chosen if not each[0].configuration.is_outputs]
        if not (chosen := models[:DEFAULT_METHODS]):
            raise InputError(f"no trial in {records[0].folder} has finished. See `hazesweep status`.")
    shown: list[tuple[Contender | Path, list[str]]] = [
        (
            each.row,
            [
                each.name,
                *(f"{path} {value}" for path, value in each.settings.items() if value not in ("", each.name)),
            ],
        )
        for each in methods(header, chosen)
    ]
    for place, (folder, name) in folders.items():
        shown.insert(place, (folder, [name]))
    return shown


def _folder(records: Sequence[Record], asked: str) -> tuple[Path, str] | None:
    """A row's label comes before a folder of the same name, which can be written as ./NAME."""
    path, _, name = asked.partition("=")
    is_label = any(row.label == path for record in records for row in record.configurations.values())
    return (
        (Path(path), name or Path(path).resolve().name)
        if path and Path(path).is_dir() and not is_label
        else None
    )


def _default_metrics(header: Header) -> list[str]:
    """PSNR for pairs, and for any hazy photos a metric that can score them: the objective's, or the first."""
    known = header.protocol.metrics
    alone = [name for name in known if not known[name].needs_reference and not is_reference(name)]
    alone.sort(key=lambda name: name != header.objective.metric)
    return ["psnr", *alone[: not all(source.paired for source in header.sources.values())]]


def _caption(panel: Panel) -> list[str]:
    return [
        f"{metric_title(name)} {value:z.{3 if abs(value) < 1 else 2}f}"
        for name, value in panel.scores.items()
    ]
