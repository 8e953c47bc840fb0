"""The configurations that a sweep may train: its rows crossed with its space."""

import itertools
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from data_shards.common.validation import validated
from data_shards.errors import FieldPath, InputError, inside
from lightning_modules.jobs.schema import Options
from sweeps.config.configuration import Configuration
from sweeps.config.mixtures import mean_shares
from sweeps.config.model import Range, Simplex, Sweep, TrialSection
from sweeps.config.overrides import override_trial, refuse_if_stages_overrule, trial_path
from sweeps.config.resolver import Resolver, own_options
from sweeps.config.simplex import Floats, MixtureRegion

ROW = "row"
"""The key under which a point names its row."""
MAX_CORNERS = 500


class Space:
    """A point maps each dotted path of `space`, and `ROW` if there are rows, to a value."""

    def __init__(self, sweep: Sweep, resolver: Resolver) -> None:
        self.sweep = sweep
        self._resolver = resolver
        self._rows = dict(_named_rows(sweep))
        self.dimensions = {**({ROW: list(self._rows)} if self._rows else {}), **sweep.space}
        self.regions: dict[str, MixtureRegion] = {}
        for path, dimension in sweep.space.items():
            with inside("space", path):
                is_mixture = _swept_path(path)[-1] == "mixture"
                if isinstance(dimension, Simplex):
                    if not is_mixture:
                        raise InputError("only a mixture can be a `simplex`. Give a list or a range.")
                    self.regions[path] = MixtureRegion(sweep.training_sources, dimension.simplex)
        self._models = self._model_names()
        self._refuse_what_changes_nothing()

    def configuration(self, point: Options) -> Configuration:
        """Resolve a point. An error names the place in the sweep file that the bad value came from."""
        written = self._written(point)
        overrides = {path: value for path, (_, value, _) in written.items()}
        try:
            trial = validated(TrialSection, override_trial(self.sweep, overrides))
            settings = self._resolver.resolve(trial, self._models)
        except InputError as error:
            error.field = _origin(error.field, {path: origin for path, (_, _, origin) in written.items()})
            raise
        own = own_options(trial.model, self._models)
        params = {
            dotted: value
            for path, (dotted, value, _) in written.items()
            if _has_effect(path, settings.model["name"], own, trained=bool(settings.stages))
        }
        weights: Path | None = self._resolver.weights_path(trial)
        rows = [point[ROW]] if ROW in point else []
        return Configuration(rows=rows, point=point, params=params, weights=weights, settings=settings)

    def pinned(self, path: str, value: Any, trials: int | None) -> "Space":
        """The same space with one field fixed, and with the default search of the rest and no finalists."""
        search = self.sweep.search.model_copy(
            update={"method": None, "trials": trials, "confirm": 0, "mixtures": []}
        )
        sweep = self.sweep.model_copy(update={"space": {**self.sweep.space, path: [value]}, "search": search})
        return Space(sweep, self._resolver)

    def corners(self) -> Iterator[Options]:
        """Every listed value and both ends of every range: all combinations, or one at a time if too many."""
        ends = {path: self._ends(dimension) for path, dimension in self.dimensions.items()}
        if math.prod(map(len, ends.values())) <= MAX_CORNERS:
            yield from (dict(zip(ends, values, strict=True)) for values in itertools.product(*ends.values()))
            return
        first = {path: values[0] for path, values in ends.items()}
        yield from ({**first, path: value} for path, values in ends.items() for value in values)

    @property
    def corners_are_everything(self) -> bool:
        lists = [dimension for dimension in self.dimensions.values() if isinstance(dimension, list)]
        return len(lists) == len(self.dimensions) and math.prod(map(len, lists)) <= MAX_CORNERS

    def is_whole(self, path: str) -> bool:
        """Whether a range is over whole numbers. The field decides: a weight from 0 to 1 is not."""
        dimension = self.dimensions[path]
        if not isinstance(dimension, Range) or dimension.low % 1 or dimension.high % 1:
            return False
        try:
            for corner in self.corners():
                self.configuration({**corner, path: dimension.low + 0.5})
        except InputError:
            return True
        return False

    def shares(self, configuration: Configuration, path: str) -> Floats:
        """The mean shares of the mixture at this path, however it was written."""
        field, settings = _swept_path(path), configuration.settings
        stages = [*settings.stages[:-1], settings.branch] if settings.branch else settings.stages
        if not stages:
            return self.regions[path].nearest(np.ones(len(self.sweep.training_sources)))
        inheriting = [
            i for i, stage in enumerate(self.sweep.trial.stages) if "mixture" not in stage.model_fields_set
        ]
        index = int(field[1]) if field[0] == "stages" else max(inheriting, default=-1)
        stage = stages[index if len(stages) == len(self.sweep.trial.stages) else -1]
        shares = mean_shares(stage.mixture, stage.steps)
        return np.array([shares.get(name, 0.0) for name in self.sweep.training_sources])

    def excludes(self, configuration: Configuration) -> str | None:
        """The path at which a recorded configuration lies outside this space, if it does."""
        point = configuration.point
        for path in {**point, **self.dimensions}:
            dimension, value = self.dimensions.get(path), point.get(path)
            if isinstance(dimension, Range):
                within = isinstance(value, int | float) and dimension.low <= value <= dimension.high
            elif isinstance(dimension, Simplex):
                is_pinned = path not in configuration.params
                within = is_pinned or bool(self.regions[path].allows(self.shares(configuration, path)))
            else:
                within = value in (dimension or [])
            if path not in point or not within:
                return path
        return None

    def _refuse_what_changes_nothing(self) -> None:
        rows = [(origin, dotted) for origin, overrides in self._rows.values() for dotted in overrides]
        written = [(("space",), dotted) for dotted in self.sweep.space] + rows
        # If the stages themselves are swept, those in `trial` may not apply.
        if all(dotted.removeprefix("trial.") != "stages" for _, dotted in written):
            for origin, dotted in written:
                with inside(*origin, dotted):
                    refuse_if_stages_overrule(self.sweep, _swept_path(dotted))

    def _ends(self, dimension: list[Any] | Range | Simplex) -> list[Any]:
        if isinstance(dimension, Range):
            return [dimension.low, dimension.high]
        return dimension if isinstance(dimension, list) else ["equal"]

    def _written(self, point: Options) -> dict[FieldPath, tuple[str, Any, FieldPath]]:
        """Each field's dotted path, value and place in the file. A row overrides the space."""
        written: dict[FieldPath, tuple[str, Any, FieldPath]] = {}
        for dotted, value in point.items():
            if dotted != ROW:
                listed = self.sweep.space[dotted]
                index = [listed.index(value)] if isinstance(listed, list) and value in listed else []
                written[_swept_path(dotted)] = (dotted, value, ("space", dotted, *index))
        if ROW in point:
            origin, overrides = self._rows[point[ROW]]
            for dotted, value in overrides.items():
                with inside(*origin, dotted):
                    written[_swept_path(dotted)] = (dotted, value, (*origin, dotted))
        return written

    def _model_names(self) -> set[str]:
        models = [self.sweep.trial.model]
        for dotted in ("model", "model.name", "trial.model", "trial.model.name"):
            listed = self.sweep.space.get(dotted)
            models += listed if isinstance(listed, list) else []
            models += [overrides[dotted] for _, overrides in self._rows.values() if dotted in overrides]
        return {str(model.get("name") if isinstance(model, dict) else model) for model in models}


def _named_rows(sweep: Sweep) -> Iterator[tuple[str, tuple[FieldPath, Options]]]:
    if isinstance(sweep.rows, dict):
        yield from ((name, (("rows", name), overrides)) for name, overrides in sweep.rows.items())
        return
    seen = set()
    for index, row in enumerate(sweep.rows):
        name = str(row.get("name", ""))
        if not name or name in seen:
            raise InputError("each row needs a `name` of its own.", ("rows", index))
        seen.add(name)
        yield name, (("rows", index), {key: value for key, value in row.items() if key != "name"})


def _swept_path(dotted: str) -> FieldPath:
    path = trial_path(dotted)
    if path == ("seed",):
        raise InputError("a seed is never ranked or optimised. To repeat every trial, set `search.seeds`.")
    return path


def _origin(field: FieldPath, origins: Mapping[FieldPath, FieldPath]) -> FieldPath:
    related = [path for path in origins if field and all(a == b for a, b in zip(path, field, strict=False))]
    if not related:
        return ("trial", *field)
    path = max(related, key=len)
    return (*origins[path], *field[len(path) :])


def _has_effect(path: FieldPath, model: str, options: str | Options, trained: bool) -> bool:
    if path[0] != "model":
        return trained or path[0] == "weights"
    return len(path) == 1 or path[1] == model or path[1] in options
