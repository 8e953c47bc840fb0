"""Refuses, by name, whatever in a sweep would have no effect on a user's LightningModule, or on the rest."""

import json
from collections.abc import Iterator, Sequence

from data_shards.common.plugins.references import plugin_models
from data_shards.errors import FieldPath, InputError, inside
from lightning_modules.jobs.own_code import OWN_PARTS, OWN_RECIPE, OWN_STEP
from lightning_modules.jobs.schema import Options, StageSettings
from lightning_modules.networks.building import build_model
from lightning_modules.networks.lightning_module import defines
from lightning_modules.networks.plugin import PluginNetwork
from lightning_modules.training.own_module.refusals import refuse_unused_code
from sweeps.common.paths import RESOLVED_NAME
from sweeps.config.configuration import Configuration
from sweeps.config.model import Stage, TrialSection
from sweeps.config.overrides import split_path, trial_path
from sweeps.config.space import ROW
from sweeps.config.sweep_file import SweepFile

MAX_BUILT = 24
_FOR_ANY_MODULE = {
    *("model", "weights", "seed", "stages", "part", "mixture", "augment"),
    *("steps", "epochs", "crop", "batch", "accumulate", "clip", "precision"),
}
HONOURED = {
    OWN_RECIPE: _FOR_ANY_MODULE,
    OWN_STEP: _FOR_ANY_MODULE | {"lr", "schedule", "warmup", "optimizer", "weight_decay"},
}
"""The fields of a trial that reach a module. Any field that is added later is refused until it is listed."""
_REMEDIES = {
    "loss": "its `training_step` computes the loss. Remove this, or sweep an argument of its constructor",
    "ema": "its own code decides what is scored. Remove this, and return Lightning's `EMAWeightAveraging` "
    "from its `configure_callbacks`",
    "keep_optimizer": "each of its stages is a `Trainer.fit` of its own. Remove this",
}
_OWN_OPTIMIZER = "it has its own `configure_optimizers`. Remove this, or set an argument of its constructor"


def check_own_modules(file: SweepFile, examples: Sequence[Configuration], ranks: int) -> None:
    is_manual: dict[str, bool] = {}
    has_others = any(stage.part not in OWN_PARTS for each in examples for stage in each.settings.stages)
    for example in (each for each in examples if each.settings.stages):
        model, stages = example.settings.model, example.settings.stages
        if (
            any(plugin_models(model))
            and (key := json.dumps(model)) not in is_manual
            and len(is_manual) < MAX_BUILT
        ):
            with inside("trial", "model"):
                is_manual[key] = _check_code(model)
        places = dict(_written_fields(file, example))
        if stages[0].part in OWN_PARTS:
            _check_fields(model, stages[0].part, places, has_others)
            if file.sweep.resources.compile:
                raise InputError(
                    f"this cannot reach into the `training_step` of {model['name']}. Remove it, and call "
                    "`.compile()` on the network in the module's constructor.",
                    ("resources", "compile"),
                )
            for stage in stages:
                if problem := _stage_problem(stage, ranks, is_manual.get(json.dumps(model), False)):
                    raise InputError(problem[1], places.get(problem[0], ("trial", problem[0])))
        elif any(stage.epochs for stage in stages):
            raise InputError(
                f"only a LightningModule with its own `training_step` has epochs, and {model['name']} is not "
                "one. Remove this, or set it only in the module's row.",
                places.get("epochs", ("trial", "epochs")),
            )
    _check_ranges(file, examples)


def _check_code(model: Options) -> bool:
    """Check every LightningModule in `model`, and return whether one optimises manually."""
    dehazer = build_model(model)
    plugins = [each for each in dehazer.modules() if isinstance(each, PluginNetwork)]
    for plugin in plugins:
        if defines(plugin.network, "training_step") and set(dehazer.parts()).isdisjoint(OWN_PARTS):
            raise plugin.target.fault(
                f"has its own `training_step`, which cannot run inside {model['name']}. Name the plain "
                "network that it holds instead."
            )
        refuse_unused_code(plugin)
    return not all(getattr(each.network, "automatic_optimization", True) for each in plugins)


def _check_fields(model: Options, part: str, places: dict[str, FieldPath], has_others: bool) -> None:
    if "also_supervise" in model:
        raise InputError(
            f"this has no effect on {model['name']}, because {_REMEDIES['loss']}.",
            ("trial", "model", "also_supervise"),
        )
    if unused := [field for field in places if field not in HONOURED[part]]:
        others = f" The same goes for {', '.join(f'`{each}`' for each in unused[1:])}." * (len(unused) > 1)
        rows = " To set it for the other models, list the models under `rows`." * has_others
        raise InputError(
            f"this has no effect on {model['name']}, because {_REMEDIES.get(unused[0], _OWN_OPTIMIZER)}."
            f"{others}{rows}",
            places[unused[0]],
        )


def _written_fields(file: SweepFile, example: Configuration) -> Iterator[tuple[str, FieldPath]]:
    """Each field of a trial that the user set for this configuration, and where."""
    sweep = file.sweep
    # A run folder's own file spells out every default, and so does the validated sweep after any `--set`.
    written = {} if file.path.name == RESOLVED_NAME else file.written.get("trial") or {}
    overridden = (
        split_path(each.partition("=")[0].strip().removeprefix("trial."))[0] for each in file.overrides
    )
    named = {*written, *overridden}
    for field, info in TrialSection.model_fields.items():
        if field in named or getattr(sweep.trial, field) != info.default:
            yield field, ("trial", field)
    for index, stage in enumerate(sweep.trial.stages):
        yield from ((field, ("trial", "stages", index, field)) for field in sorted(stage.model_fields_set))
    rows = sweep.rows if isinstance(sweep.rows, dict) else {str(row.get("name")): row for row in sweep.rows}
    swept: list[tuple[FieldPath, object]]
    swept = [(("space", path), value) for path, value in example.point.items() if path != ROW]
    for name in example.rows:
        origin = name if isinstance(sweep.rows, dict) else list(rows).index(name)
        swept += [(("rows", origin, path), value) for path, value in rows[name].items() if path != "name"]
    for place, value in swept:
        yield from ((field, place) for field in _fields_at(trial_path(str(place[-1])), value))


def _fields_at(path: FieldPath, value: object) -> list[str]:
    """The fields that are set by giving `value` to `path`, which may hold whole stages."""
    if path[0] != "stages" or len(path) > 2:
        return [str(path[2] if path[0] == "stages" else path[0])]
    stages = value if isinstance(value, list) else [value]
    return [field for stage in stages for field in Stage.model_validate(stage).model_fields_set]


def _stage_problem(stage: StageSettings, ranks: int, is_manual: bool) -> tuple[str, str] | None:
    """The field at fault and the message, if a module cannot be trained for this stage."""
    if stage.crop == "full":
        return "crop", "a LightningModule's batch holds square crops of one size. Give their side."
    if stage.steps % (stage.epochs or 1):
        return "epochs", f"{stage.steps} steps do not make {stage.epochs} equal epochs. Make them a multiple."
    if is_manual and (stage.clip or stage.accumulate > 1):
        return (
            "clip" if stage.clip else "accumulate",
            "Lightning does not do this under manual optimisation. Remove it, and do it in `training_step`.",
        )
    if stage.batch % (ranks * stage.accumulate):
        return "accumulate", (
            f"Lightning gives micro-batches equal weight, so they must be of one size. Make the batch a "
            f"multiple of {ranks * stage.accumulate}."
        )
    return None


def _check_ranges(file: SweepFile, examples: Sequence[Configuration]) -> None:
    """The examples show only the ends of a range, and these fields must divide each other at every value."""
    stages = [stage for each in examples for stage in each.settings.stages if stage.part in OWN_PARTS]
    divided = {"steps", "epochs"} if any((stage.epochs or 1) > 1 for stage in stages) else set()
    divided |= {"batch", "accumulate"} if any(stage.accumulate > 1 for stage in stages) else set()
    for path, dimension in file.sweep.space.items():
        if (
            trial_path(path)[0] != "model"
            and trial_path(path)[-1] in divided
            and not isinstance(dimension, list)
        ):
            raise InputError(
                "a LightningModule needs whole epochs and equal micro-batches, which not every value in a "
                "range gives. List the values.",
                ("space", path),
            )
