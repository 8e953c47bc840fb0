"""Resolves a `trial` section into complete settings, checked against the registries and the data."""

import functools
import json
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from data_shards.augment.policies import resolve_policy
from data_shards.common.files import file_sha256
from data_shards.common.plugins.code import code_for
from data_shards.common.plugins.references import plugin_models
from data_shards.errors import InputError, inside, unknown
from lightning_modules.dehazer import Dehazer, TrainingShape
from lightning_modules.jobs.schema import Optimisation, Options, StageSettings
from lightning_modules.layers.backbones import WEIGHT_SOURCE, WeightSource
from lightning_modules.losses import LOSSES
from lightning_modules.losses.weighted import WeightedLoss, resolve_terms
from lightning_modules.networks import NETWORKS
from lightning_modules.networks.building import build_model, resolve_model
from lightning_modules.weights.checkpoints import load_weights
from lightning_modules.weights.published import WeightsChoice
from sweeps.config.configuration import Settings
from sweeps.config.mixtures import resolve_mixture
from sweeps.config.model import Stage, TrialSection
from sweeps.config.overrides import shared_policy
from sweeps.config.stage_groups import blaming_stage, optimiser_groups, with_optimisers


@dataclass(frozen=True)
class TrainingSet:
    pairs: int
    sizes: frozenset[tuple[int, int]]


UNREAD = TrainingSet(1, frozenset({(4096, 4096)}))
"""A placeholder for data that is not sharded yet, so that typos are reported before the sharding."""


class Resolver:
    """`locate` finds the file for a value of `weights`, and `identify` gives the checksum of its weights."""

    def __init__(
        self,
        sources: Mapping[str, TrainingSet],
        locate: Callable[[str], str | Path],
        identify: Callable[[Path, WeightsChoice], str] = lambda path, _: file_sha256(path),
    ) -> None:
        self._sources = sources
        self._locate = locate
        self._identify = identify
        self._checksums: dict[tuple[str, Path], str] = {}

    def weights_path(self, trial: TrialSection) -> Path | None:
        return None if trial.weights is None else Path(self._locate(trial.weights))

    def resolve(self, trial: TrialSection, other_models: Collection[str] = ()) -> Settings:
        """Resolve `trial`. Model options that belong to one of the sweep's `other_models` are ignored."""
        with inside("model"):
            model = resolve_model(own_options(trial.model, other_models))
            dehazer = _built(json.dumps(model), WEIGHT_SOURCE.get(), *map(_digest, plugin_models(model)))
        stages: list[StageSettings] = []
        parts = dehazer.parts()
        for group in optimiser_groups(trial):
            alone: list[StageSettings] = []
            for index, stage in group.items():
                with blaming_stage(stage, index):
                    if parts and stage.part not in (None, *parts):
                        raise unknown(f"part of {model['name']}", stage.part, parts, ("part",))
                    for part in parts if stage.part is None or not parts else [stage.part]:
                        alone.append(self._stage(trial, stage, dehazer, part))
                        _check_teacher([*stages, *alone], dehazer, trial)
            stages += with_optimisers(alone, group, trial)
        with inside("weights"):
            checksum = self._check_weights(model, self.weights_path(trial))
        return Settings(model=model, weights_sha256=checksum, stages=stages)

    def _stage(self, trial: TrialSection, stage: Stage, dehazer: Dehazer, part: str) -> StageSettings:
        own_loss = dehazer.parts()[part].loss
        written = {
            **dict(trial),
            **({"loss": dict(own_loss)} if own_loss else {}),
            **stage.model_dump(exclude_unset=True),
        }
        with inside("mixture"):
            sizes = {name: source.pairs for name, source in self._sources.items()}
            mixture = resolve_mixture(written["mixture"], sizes, written["steps"])
        with inside("augment"):
            policies = source_policies(written["augment"], list(self._sources))
        with inside("loss"):
            takes_loss = dehazer.parts()[part].takes_loss
            loss = resolve_terms(written["loss"]) if takes_loss else {}
        settings = StageSettings(
            **{field: written[field] for field in Optimisation.model_fields if written[field] is not None},
            part=part,
            mixture=mixture,
            augment={
                name: policies[name]
                for name in policies
                if any(name in shares for shares in mixture.values())
            },
            loss=loss,
        )
        self._check_shape(settings, dehazer)
        return settings

    def _check_shape(self, stage: StageSettings, dehazer: Dehazer) -> None:
        if stage.accumulate > stage.batch:
            raise InputError(
                f"a batch of {stage.batch} cannot be split into that many micro-batches. Lower it.",
                ("accumulate",),
            )
        if stage.crop == "full":
            sizes = {size for name in stage.augment for size in self._sources[name].sizes}
        else:
            sizes = {(stage.crop, stage.crop)}
        height, width = map(min, zip(*sizes, strict=True))
        turns = any("quarter_turns" in policy for policy in stage.augment.values())
        # Images of different sizes go through the network separately.
        together = (
            stage.batch // stage.accumulate if len(sizes) == 1 and (height == width or not turns) else 1
        )
        dehazer.check_training(TrainingShape(height, width, together, turns))
        if stage.loss:
            with inside("loss"):
                smallest = WeightedLoss(stage.loss).smallest_side
            if min(height, width) < smallest:
                raise InputError(f"this loss needs at least {smallest} pixels a side. Enlarge it.", ("crop",))

    def _check_weights(self, model: Options, path: Path | None) -> str | None:
        if path is None:
            return None
        key = (json.dumps(model), path)
        if key not in self._checksums:
            if not path.is_file():
                raise InputError(f"there is no file {path}. Paths are relative to the sweep file.")
            self._checksums[key] = self._identify(path, load_weights(build_model(model), path))
        return self._checksums[key]


def source_policies(augment: str | Options, names: list[str]) -> dict[str, dict[str, Options]]:
    try:
        policies = dict.fromkeys(names, resolve_policy(shared_policy(augment, names)))
    except InputError as error:
        if isinstance(augment, str) or len(error.field) != 1:
            raise
        raise InputError(f"{error} Or name a training source: {', '.join(names)}.", error.field) from None
    for name, policy in augment.items() if isinstance(augment, dict) else ():
        if name in names:
            with inside(name):
                policies[name] = resolve_policy(policy)
    return policies


def own_options(model: str | Options, other_models: Collection[str]) -> str | Options:
    """Drop the options meant for other models, and merge in those nested under this model's name."""
    if isinstance(model, str) or model.get("name") not in NETWORKS:
        return model
    name = model["name"]
    with inside("name"):
        NETWORKS[name]
    others = [other for other in other_models if other != name and _exists(other)]
    foreign = {option for other in others for option in (other, *NETWORKS.option_names(other))}
    foreign -= set(NETWORKS.option_names(name))
    options = {key: value for key, value in model.items() if key not in foreign}
    scoped = options.pop(name) if isinstance(options.get(name), dict) else {}
    return {**options, **scoped}


def _exists(model: str) -> bool:
    """Whether a model can be loaded. If not, the error is reported where the sweep file names it."""
    with suppress(InputError):
        return bool(NETWORKS[model])
    return False


def _digest(reference: str) -> str | None:
    return code.digest if (code := code_for(reference)) else None


@functools.lru_cache(maxsize=4)
def _built(model: str, source: WeightSource, *plugin_digests: str | None) -> Dehazer:
    dehazer = build_model(json.loads(model))
    # Download now, so that an unavailable backbone stops the sweep before it starts.
    if source.pretrained:
        dehazer.load_pretrained()
    return dehazer


def _check_teacher(stages: list[StageSettings], dehazer: Dehazer, trial: TrialSection) -> None:
    methods = [dehazer.parts()[stage.part].method for stage in stages]
    for name in stages[-1].loss:
        if LOSSES[name].needs_teacher and not dehazer.parts()[stages[-1].part].has_teacher:
            raise InputError(
                "only a student, such as ktdn's, has a teacher. Remove this loss.", ("loss", name)
            )
        if LOSSES[name].needs_teacher and "teacher" not in methods and trial.weights is None:
            raise InputError(
                "the teacher is untrained. Put a stage with `part: teacher` first.", ("loss", name)
            )
