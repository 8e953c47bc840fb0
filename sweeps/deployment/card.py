"""The model card: what an exported model is, what it was trained on, and how it scored."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

from pydantic import BaseModel

from lightning_modules.jobs.own_code import OWN_PARTS, OWN_RECIPE
from lightning_modules.jobs.schema import Options, mean_scores
from lightning_modules.layers.pixel_range import UNIT, range_text
from lightning_modules.networks.plugin import PluginNetwork
from sweeps.analysis.leaderboard import rank
from sweeps.common.text import setting
from sweeps.evaluation.lookup import FoundModel
from sweeps.record.entries import Trial
from sweeps.record.record import Record

SIGNATURE = "exported by hazesweep"
MAX_LISTED = 20


class ExportedFile(BaseModel):
    path: Path
    sha256: str
    difference: float
    """The largest absolute difference from the original model's output, which is in [0, 1]."""


def model_card(model: FoundModel, files: Mapping[str, ExportedFile]) -> str:
    lines = [
        f"# {_text(model.description['name'])}",
        f"An image dehazer with {model.dehazer.parameter_count():,} parameters, {SIGNATURE} "
        f"{version('hazesweep')}. It takes N x 3 x H x W RGB in [0, 1], as float32 and at any size, "
        "and returns the same format.",
        f"    {json.dumps(model.description)}",
        *_pixel_ranges(model, files),
        "## Files",
        _table(
            ["File", "SHA-256", "Largest difference from the original"],
            ([file.path.name, file.sha256, f"{file.difference:.1e}"] for file in files.values()),
        ),
    ]
    if "safetensors" in files and model.code.names:
        lines.append(
            "The safetensors file holds no code. To use it as a MODEL, also name the network's code: "
            "`FILE.py:NAME --weights FILE.safetensors`."
        )
    elif "safetensors" in files:
        lines.append("The safetensors file can be the MODEL of `hazesweep dehaze`, `evaluate` and `export`.")
    if "onnx" in files:
        lines.append("The ONNX graph's input is `hazy`, and its output, `dehazed`, is clamped to [0, 1].")
    return "\n\n".join([*lines, *_provenance(model)]) + "\n"


def _pixel_ranges(model: FoundModel, files: Mapping[str, ExportedFile]) -> list[str]:
    converter = "hazesweep and the ONNX graph convert" if "onnx" in files else "hazesweep converts"
    return [
        f"The network {_text(each.target.name)} itself takes pixels in `{range_text(each.input_range)}` and "
        f"returns them in `{range_text(each.output_range)}`. {converter} from and to [0, 1], so do that "
        "yourself only if you load the weights into the network with your own code."
        for each in model.dehazer.modules()
        if isinstance(each, PluginNetwork) and not each.input_range == each.output_range == UNIT
    ]


def trial_of(model: FoundModel) -> Trial | None:
    """The trial that ended in these weights, if their run folder still knows."""
    if model.run is None or model.weights is None:
        return None
    job = model.weights.resolve().stem
    trials = (trial for trial in model.run.trials_by_job[job] if trial.purpose != "test")
    return next((trial for trial in trials if trial.jobs[-1] == job), None)


def _provenance(model: FoundModel) -> list[str]:
    if not model.dehazer.parts():
        return ["It needs no training."]
    if model.run is None or (trial := trial_of(model)) is None:
        return [
            "These are not a recorded trial's final weights, so their mixture, data and scores are unknown."
        ]
    return [*_training(model.run, trial), *_data(model.run, trial), *_scores(model, model.run, trial)]


def _training(run: Record, trial: Trial) -> list[str]:
    row = run.configurations[trial.number]
    origin = f"Configuration {_text(row.label)} of the run {_text(run.header.name)}"
    if not (stages := row.configuration.settings.stages):
        return ["## Training", f"{origin}. It was trained elsewhere, on an unknown mixture."]
    rows = (
        [
            stage.part,
            f"{stage.steps:,}",
            "; ".join(_mixture(step, shares) for step, shares in stage.mixture.items()),
            "its own" if stage.part in OWN_PARTS else _loss(stage.loss),
            "its own" if stage.part == OWN_RECIPE else f"{stage.lr:g}",
            stage.crop,
            stage.batch,
        ]
        for stage in stages
    )
    headers = ["Part", "Steps", "Mixture", "Loss", "Learning rate", "Crop", "Batch"]
    return ["## Training", f"{origin}, on seed {trial.seed}.", _table(headers, rows)]


def _loss(terms: Mapping[str, Options]) -> str:
    """Each term's weight and name, and then any options, as in `1 x l1 + 0.2 x ssim`."""
    options = {
        name: {key: value for key, value in term.items() if key != "weight"} for name, term in terms.items()
    }
    return " + ".join(
        f"{term['weight']:g} x {name}" + (f" {setting(options[name])}" if options[name] else "")
        for name, term in terms.items()
    )


def _mixture(step: int, shares: Mapping[str, float]) -> str:
    listed = ", ".join(f"{name} {share / sum(shares.values()):.1%}" for name, share in shares.items())
    return f"at step {step:,}: {listed}" if step else listed


def _data(run: Record, trial: Trial) -> list[str]:
    header = run.header.on_fold(trial.fold)
    rows = (
        [name, source.role, ", ".join(f"{n} {split}" for split, n in source.splits.items()), source.checksum]
        for name, source in header.sources.items()
    )
    lines = ["## Data", _table(["Source", "Role", "Pairs", "Checksum"], rows)]
    if not header.is_validated:
        lines.append("It was also trained on the validation pairs, so it has no validation scores.")
    elif header.held_out:
        used = "; ".join(
            f"{_text(name)}: trained on {source.training_pairs} pairs, and validated on "
            + _text(", ".join(source.images[:MAX_LISTED]) + ", ..." * (len(source.images) > MAX_LISTED))
            for name, source in header.sources.items()
            if source.swapped
        )
        lines.append(f"It was cross-validated, so its split differs from that of the table. {used}.")
    return lines


def _scores(model: FoundModel, run: Record, trial: Trial) -> list[str]:
    board, metrics = rank(run), [*run.header.protocol.metrics, *run.additions.scored_metrics]
    trials = {"val": trial, "test": run.tests[trial.number].get(trial.seed)}
    scores = {
        split: run.additions.extended(each.jobs[-1], run.outcomes[each.jobs[-1]].scores)
        for split, each in trials.items()
        if each and each.jobs[-1] in run.outcomes
    }
    rows = [
        [
            source,
            "all" if run.header.sources[source].role == "test" else split,
            len(next(iter(scored[source].values()))),
            *(f"{means[metric]:.4f}" if metric in means else "" for metric in metrics),
        ]
        for split, scored in scores.items()
        for source, means in mean_scores([scored]).items()
        if source in run.header.sources  # A detector's scores have other metrics, and no pairs.
    ]
    if not rows:
        return ["## Scores", "This trial has not been scored."]
    place = next(row.rank for row in board.rows if row.number == trial.number)
    lines = [
        "## Scores",
        _table(["Source", "Split", "Images", *metrics], rows),
        f"These are this checkpoint's own means, on {_text(board.protocol)}.",
    ]
    if place and len(board.rows) > 1:
        lines.append(
            f"Its configuration ranks {place} of {len(board.rows)} by validation score, so the best "
            f"validation scores are optimistic. {_text(board.verdict)}"
        )
    if (trained := run.configurations[trial.number].configuration.settings.model) != model.description:
        lines.append("**The options were changed for this export.** The scores are those of:")
        lines.append(f"    {json.dumps(trained)}")
    return lines


def _table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headers, ["---"] * len(headers), *rows]
    return "\n".join(f"| {' | '.join(map(_text, line))} |" for line in lines)


def _text(value: object) -> str:
    """Escape Markdown. An underscore inside a word is not markup, so it stays."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(str(value).split()))
