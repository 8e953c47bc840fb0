"""Finds every setting in which some rows differ, from what they trained and not from what a sweep varied."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from lightning_modules.jobs.schema import Optimisation, Options, StageSettings
from sweeps.analysis.contenders import Contender
from sweeps.analysis.objective import training_sources
from sweeps.common.text import setting
from sweeps.config.configuration import OUTPUTS_MODEL
from sweeps.config.simplex import whole_ratio
from sweeps.record.code_copy import references_of
from sweeps.record.entries import Header

Named = Mapping[str, Options]
"""The options of each loss term, or of each augmentation."""


def differing_settings(header: Header, rows: Sequence[Contender]) -> dict[str, list[object]]:
    """The rows' values for each setting that differs. A row to which a setting does not apply has None."""
    models, stages = [row.configuration.settings.model for row in rows], list(map(_stages, rows))
    # A folder of outputs has no model that the record knows of.
    models = [{"name": None} if model["name"] == OUTPUTS_MODEL else model for model in models]
    found: dict[str, list[object]] = {"model": [model["name"] for model in models]}
    options = _varied_options({model["name"]: model} for model in models)
    for name in dict.fromkeys(name for names in options.values() for name in names):
        found[f"model.{name}"] = [
            model.get(name, "default") if name in options[model["name"]] else None for model in models
        ]
    found["weights"] = list(map(_weights, rows))
    found["code"] = _code(rows)
    for path, describe in _stage_settings(header, [stage for each in stages for stage in each]).items():
        found[path] = [_over_stages(list(map(describe, each)), path == "steps") for each in stages]
    for name in training_sources(header):
        # Leaks into a test source that only one of the runs has are masked only there.
        found[f"masked.{name}"] = [
            row.record.header.sources[name].masked if each else None
            for row, each in zip(rows, stages, strict=True)
        ]
    return {path: values for path, values in found.items() if _differ(v for v in values if v is not None)}


def _stages(row: Contender) -> list[StageSettings]:
    settings = row.configuration.settings
    return [*settings.stages[:-1], settings.branch] if settings.branch else settings.stages


def _differ(values: Iterable[object]) -> bool:
    values = iter(values)
    first = next(values, None)
    return any(value != first for value in values)


def _varied_options(groups: Iterable[Named]) -> dict[str, list[str]]:
    """The options of each model, term or operation that are not the same wherever it is used."""
    uses: defaultdict[str, list[Options]] = defaultdict(list)
    for group in groups:
        for name, options in group.items():
            uses[name].append(options)
    return {
        name: [
            key
            for key in dict.fromkeys(key for options in used for key in options)
            if _differ(options.get(key) for options in used)
        ]
        for name, used in uses.items()
    }


def _weights(row: Contender) -> str | None:
    path, settings = row.configuration.weights, row.configuration.settings
    if settings.weights_sha256 is None:
        return "none" if settings.stages else None
    # An added model's weights are what its name stands for.
    return (
        None
        if row.configuration.is_external
        else f"{path.name if path else ''} {settings.weights_sha256[:8]}".strip()
    )


def _code(rows: Sequence[Contender]) -> list[object]:
    """The fingerprints of the plugins that have the same name, but not the same code, in two runs."""
    used = [
        {
            name: {"code": code[name]}
            for name in sorted(references_of(row.configuration.settings) & code.keys())
        }
        for row in rows
        for code in [row.record.header.code]
    ]
    varied = _varied_options(used)
    return [", ".join(each[name]["code"][:8] for name in each if varied[name]) or None for each in used]


def _stage_settings(
    header: Header, stages: Sequence[StageSettings]
) -> dict[str, Callable[[StageSettings], object]]:
    sources = training_sources(header)
    loss_options = _varied_options(stage.loss for stage in stages)
    augment_options = _varied_options(policy for stage in stages for policy in stage.augment.values())
    ratios: dict[str, str] = {}

    def ratio(shares: Mapping[str, float]) -> str:
        if (key := json.dumps(shares)) not in ratios:
            weights = np.array([shares.get(name, 0) for name in sources], float)
            exact = whole_ratio(weights / weights.sum(), 1e-9)
            ratios[key] = ":".join(f"{float(part):.4g}" for part in exact.split(":"))
        return ratios[key]

    def mixture(stage: StageSettings) -> str:
        return ", ".join(
            ratio(each) + f" at step {step}" * bool(step) for step, each in stage.mixture.items()
        )

    def loss(stage: StageSettings) -> str:
        terms = (
            f"{term['weight']:g} " * (term["weight"] != 1) + _with_options(name, term, loss_options[name])
            for name, term in stage.loss.items()
        )
        return " + ".join(terms) or "its own"

    def augment(stage: StageSettings) -> str:
        policies = {
            source: " + ".join(
                _with_options(name, each, augment_options[name]) for name, each in policy.items()
            )
            or "none"
            for source, policy in sorted(stage.augment.items())
        }
        return setting(policies) if _differ(policies.values()) else next(iter(policies.values()), "none")

    def field(name: str) -> Callable[[StageSettings], object]:
        return lambda stage: getattr(stage, name)

    # A source that a row does not draw from has no policy there, which is a difference of mixture only.
    by_source = [[stage.augment[name] for stage in stages if name in stage.augment] for name in sources]
    return {
        "mixture": mixture,
        "loss": loss,
        **({"augment": augment} if any(map(_differ, by_source)) else {}),
        **{name: field(name) for name in Optimisation.model_fields},
        "stages.part": lambda stage: stage.part if stage.part != "network" else None,
        "stages.keeps_optimizer": lambda stage: bool(stage.steps_before),
    }


def _with_options(name: str, options: Options, varied: Sequence[str]) -> str:
    shown = {key: options[key] for key in varied if key in options and key != "weight"}
    return f"{name} {setting(shown)}" if shown else name


def _over_stages(values: Sequence[object], adds_up: bool) -> object:
    """One value if it is the same in every stage, unless the stages' values add up."""
    if len(values) > 1 and (adds_up or _differ(values)):
        return " then ".join(map(setting, values))
    return values[0] if values else None
