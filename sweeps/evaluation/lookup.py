"""Resolves the MODEL argument: a run folder, a checkpoint, or a model's name with optional weights."""

import copy
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from data_shards.common.plugins.code import Code, using
from data_shards.common.plugins.references import (
    is_python_file,
    is_reference,
    plugin_models,
    references_in,
    split_reference,
)
from data_shards.common.plugins.target import PluginError
from data_shards.errors import InputError, unknown
from lightning_modules.dehazer import Dehazer
from lightning_modules.jobs.schema import Options
from lightning_modules.networks import NETWORKS
from lightning_modules.networks.building import LINKS, build_model, resolve_model
from lightning_modules.weights.checkpoints import load_weights, read_checkpoint
from lightning_modules.weights.published import WeightsChoice
from sweeps.analysis.leaderboard import rank
from sweeps.common.paths import CHECKPOINTS_NAME, HEADER_NAME, PathLike
from sweeps.config.overrides import put, split_path
from sweeps.config.yaml_text import parse_yaml
from sweeps.record.code_copy import checkpoint_code
from sweeps.record.record import Record, read_record

WEIGHTS_SUFFIXES = (".pt", ".pth", ".pk", ".pkl", ".ckpt", ".safetensors", ".onnx", ".mat", ".bin")
_ASSUMED_RANGE = (
    "These weights are assumed to be for pixels in [0, 1]. If they are not, give their range, as in "
    "--set 'input_range=[-1, 1]'. `hazesweep evaluate` tries the usual ranges."
)

logger = logging.getLogger(__name__)


@dataclass
class FoundModel:
    dehazer: Dehazer
    """The loaded model, on the CPU and in evaluation mode."""
    description: Options
    weights: Path | None
    run: Record | None
    """The run that trained it, if the checkpoint is still in its run folder."""
    notes: list[str] = field(default_factory=list)
    code: Code = field(default_factory=Code)
    """The model's plugins. Building it again from `description` needs `using(code)`."""
    choice: WeightsChoice = field(default_factory=WeightsChoice)
    """Which of the file's weights were loaded."""
    assumptions: list[str] = field(default_factory=list)
    """Notes for commands that have no ground truth to test the model on."""

    @property
    def resize(self) -> int | None:
        """The longest side that its run shrank images to."""
        return self.run.header.protocol.resize if self.run else None

    @property
    def fold(self) -> int | None:
        """The fold of its run that it was trained on, if that is known."""
        return self.run.fold_of(self.weights) if self.run and self.weights else None


def is_run(path: PathLike) -> bool:
    return Path(path, HEADER_NAME).is_file()


def is_name(model: PathLike) -> bool:
    """Whether `model` is a model's name. To mean a folder of the same name, use `./` or a `Path`."""
    return isinstance(model, str) and (model in NETWORKS.names() or _is_plugin(model))


def _is_plugin(model: str) -> bool:
    """Whether `model` names a plugin. A weights file never does, even if the file is missing."""
    if not is_reference(model) or model.lower().endswith(WEIGHTS_SUFFIXES):
        return False
    return is_python_file(model) or not Path(model).exists()


def find_model(model: PathLike, weights: PathLike | None = None, overrides: Sequence[str] = ()) -> FoundModel:
    """Load the dehazer, refusing one with untrained weights. `overrides` are options like `strength=0.8`."""
    notes: list[str] = []
    if is_name(model):
        path = None if weights is None else Path(weights)
        if Path(model).exists() and not is_reference(model):
            notes.append(f"{model} was taken as a model's name. For the path, write ./{model}.")
    elif not Path(model).exists():
        raise InputError(
            f"there is no path {model}, and it is an {unknown('model', model, NETWORKS.names())}"
        )
    elif weights is not None:
        raise InputError(f"--weights goes with a model's name, and {model} is a path. Give only one file.")
    else:
        path = _top_checkpoint(read_record(model), notes) if Path(model).is_dir() else Path(model)
    checkpoint = read_checkpoint(path) if path else None
    if checkpoint is None and not is_name(model):
        raise InputError(
            f"{path} is not a hazesweep checkpoint. For published weights, name the model: "
            f"NAME --weights {path}."
        )
    written: Options = checkpoint["model"] if checkpoint else {"name": model}
    if is_name(model):
        if _class_name(held := written["name"]) != _class_name(str(model)):
            remedy = "Name that" if is_reference(held) else "Give the file alone"
            raise InputError(f"{path} holds {held}, not {model}. {remedy}.")
        written = {**written, "name": model}
    if checkpoint and "training" in checkpoint:
        notes.append(f"{path} is from step {checkpoint['step']} of a stage that has not finished.")
    run = run_holding(path) if path else None
    written, values = _overridden(written, overrides)
    typed = references_in([model if is_name(model) else None, values])
    # --set may have written an enhancer as only its name.
    needed = {*plugin_models(written), *filter(is_reference, (written.get(link, "") for link in LINKS))}
    code = _code(needed, set(typed), path, run)
    with using(code):
        description, dehazer = _built(written)
    if path is None and dehazer.parts():
        raise InputError(f"{model} needs training. Add --weights FILE, or give a run folder or a checkpoint.")
    choice = WeightsChoice() if path is None else load_weights(dehazer, path)
    notes += filter(None, [choice.note])
    assumptions = [_ASSUMED_RANGE] if path and not checkpoint and _lacks_range(written) else []
    return FoundModel(dehazer.eval(), description, path, run, notes, code, choice, assumptions)


def _lacks_range(written: Options) -> bool:
    return is_reference(written["name"]) and not written.keys() & {"input_range", "output_range"}


def _class_name(model: str) -> object:
    """Compare plugins by class name only, because the file may have moved since training."""
    return ("own", split_reference(model)[1]) if is_reference(model) else model


def _code(needed: set[str], typed: set[str], weights: Path | None, run: Record | None) -> Code:
    """The plugins that may run: those the user named, directly or by run folder. Never a checkpoint's."""
    if needed <= typed:
        return Code.gather(typed, Path())
    code = checkpoint_code(run, weights) if run and weights else Code(names=list(typed))
    for name in sorted(needed):
        if name in typed and name not in code.names:
            raise InputError(
                f"--set cannot add {name} to the code that a run folder keeps. Name the model's code too: "
                f"FILE.py:NAME --weights {weights}."
            )
        if name not in code.names:
            raise InputError(
                f"{weights} needs the code {name!r:.200}, and a checkpoint alone never runs code. Give its "
                f"run folder or, if you trust that code, name it: FILE.py:NAME --weights {weights}."
            )
        if run:
            logger.info("Running %s from the copy in %s.", name, run.folder)
    return code


def _top_checkpoint(record: Record, notes: list[str]) -> Path:
    board = rank(record)
    notes += filter(None, [board.warning])
    finished = [row for row in board.rows if row.checkpoint]
    # A row added from a folder of outputs has no weights.
    top = next((row for row in finished if Path(str(row.checkpoint)).is_file()), None)
    external = {row.label for row in record.configurations.values() if row.configuration.is_external}
    skipped = finished[: finished.index(top)] if top else finished
    if lost := [row for row in skipped if row.trial not in external]:
        raise InputError(f"{lost[0].checkpoint}, the checkpoint of {lost[0].trial}, is missing. Restore it.")
    if top is None:
        raise InputError(f"no trial in {record.folder} has finished. See `hazesweep status`.")
    best = "best configuration with weights" if skipped else "best configuration"
    notes.append(f"Model: {top.trial}, the {best} of {record.folder} (seed {top.seeds[0]}).")
    if not record.complete:
        notes.append("That run has unfinished trials, so its best configuration may change.")
    return Path(str(top.checkpoint))


def _overridden(description: Options, overrides: Sequence[str]) -> tuple[Options, list[object]]:
    """The new description, and the values that were set."""
    written, values = copy.deepcopy(description), []
    for assignment in overrides:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment}: write it as option=value, as in --set strength=0.8.")
        path = split_path(key.strip().removeprefix("trial.").removeprefix("model."))
        values.append(parse_yaml(text)[0])
        put(written, path, values[-1], lambda _, held: {"name": held})
    return written, values


def _built(written: Options) -> tuple[Options, Dehazer]:
    try:
        resolved = resolve_model(written)
        return resolved, build_model(resolved)
    except InputError as error:
        if isinstance(error, PluginError) or (error.field == ("name",) and is_reference(written["name"])):
            raise
        raise InputError(f"--set {'.'.join(map(str, error.field))}: {error}") from None


def run_holding(checkpoint: Path) -> Record | None:
    """The run in whose folder the checkpoint lies, if any."""
    folder = checkpoint.resolve().parent
    return read_record(folder.parent) if folder.name == CHECKPOINTS_NAME and is_run(folder.parent) else None
