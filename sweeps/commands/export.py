import hashlib
import os
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import torch
from pydantic import BaseModel

from data_shards.common.extras import require_extra
from data_shards.common.files import replacing
from data_shards.common.plugins.code import using
from data_shards.errors import InputError
from lightning_modules.deployment.onnx_graph import CHECKED_SHAPES, checked_graph, hazy_probe
from lightning_modules.jobs.schema import Options
from lightning_modules.weights.checkpoints import exported_checkpoint, load_dehazer, read_checkpoint
from sweeps.common.paths import PathLike
from sweeps.deployment.card import SIGNATURE, ExportedFile, model_card, trial_of
from sweeps.deployment.destinations import check_destinations
from sweeps.evaluation.lookup import FoundModel, find_model

FORMATS = ("safetensors", "onnx")


class Export(BaseModel):
    model: Options
    files: dict[str, ExportedFile]
    """The exported files, by format."""
    card: Path
    notes: list[str]


def export(
    model: PathLike,
    out: PathLike,
    *,
    weights: PathLike | None = None,
    overrides: Sequence[str] = (),
    overwrite: bool = False,
) -> Export:
    """Export a dehazer and its model card. Nothing is written unless every file reproduces its output.

    `model`, `weights` and `overrides` are as for `dehaze`. `out` is a folder for both formats, or a `.onnx`
    or `.safetensors` file. `overwrite` replaces an earlier export.
    """
    paths, card = _paths(Path(out))
    if "onnx" in paths:
        require_extra("onnx", "an export to ONNX", "onnx", "onnxruntime")
    found = find_model(model, weights, overrides)
    if card.is_file() and SIGNATURE.encode() not in card.read_bytes():
        raise InputError(f"{card} is not a model card, and is never replaced. Name another OUT.")
    check_destinations([*paths.values(), card], [found.weights] if found.weights else [], overwrite)
    made = {kind: {"onnx": _onnx, "safetensors": _safetensors}[kind](found) for kind in paths}
    files = {
        kind: ExportedFile(path=paths[kind], sha256=hashlib.sha256(data).hexdigest(), difference=difference)
        for kind, (data, difference) in made.items()
    }
    contents = {paths[kind]: data for kind, (data, _) in made.items()}
    contents[card] = model_card(found, files).encode()
    card.parent.mkdir(parents=True, exist_ok=True)
    # No file takes its place until all are on the disk, so a full disk cannot leave a card without its model.
    with ExitStack() as stack:
        for path, data in reversed(contents.items()):
            file = stack.enter_context(replacing(path))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    notes = [*found.notes, *found.assumptions]
    if found.dehazer.parts() and trial_of(found) is None:
        notes.append("These are not a recorded trial's final weights, so the card has no data or scores.")
    return Export(model=found.description, files=files, card=card, notes=notes)


def _paths(out: Path) -> tuple[dict[str, Path], Path]:
    """Each format's file, and the card's."""
    kind = out.suffix.lower().removeprefix(".")
    if kind in FORMATS:
        return {kind: out}, out.with_name(f"{out.name}.md")
    if kind[:1].isalpha() and not out.is_dir():
        raise InputError(
            f"there is no export to {out.suffix}. Name a folder, or end in .onnx or .safetensors."
        )
    return {kind: out / f"model.{kind}" for kind in FORMATS}, out / "README.md"


def _onnx(model: FoundModel) -> tuple[bytes, float]:
    try:
        return checked_graph(model.dehazer)
    except InputError as error:
        raise InputError(
            f"{model.description['name']} cannot be exported to ONNX: {str(error).rstrip('.')}. "
            "For its weights alone, end OUT in .safetensors."
        ) from None


def _safetensors(model: FoundModel) -> tuple[bytes, float]:
    original = read_checkpoint(model.weights) if model.weights else None
    data = exported_checkpoint(model.description, model.dehazer, original)
    with tempfile.TemporaryDirectory() as folder, using(model.code):
        (path := Path(folder, "model.safetensors")).write_bytes(data)
        loaded = load_dehazer(path)
    with torch.no_grad():
        expected, found = (each(hazy_probe(*CHECKED_SHAPES[0])) for each in (model.dehazer, loaded))
    if not (difference := (found - expected).abs().max().item()) <= 1e-6:
        raise InputError(
            f"a saved and loaded copy of {model.description['name']} differs from it by {difference:.2g}. "
            "Check that its weights are finite, that all its state is in `state_dict`, and that it draws no "
            "random numbers in evaluation."
        )
    return data, difference
