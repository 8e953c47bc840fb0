"""Peers: the configurations of a run that differ only in their mixture."""

from functools import cached_property

import numpy as np

from data_shards.errors import InputError
from lightning_modules.jobs.schema import ImageScores, StageSettings
from sweeps.analysis.contenders import line_up
from sweeps.analysis.mixture_estimate import MixtureEstimate, ScoredRun
from sweeps.analysis.objective import (
    objective_scenes,
    objective_sources,
    sign,
    source_weights,
    training_sources,
)
from sweeps.config.configuration import Settings
from sweeps.config.mixtures import mean_shares
from sweeps.config.model import Simplex
from sweeps.config.simplex import Floats, MixtureRegion, whole_ratio
from sweeps.record.record import Record

DESIGN = "design"
"""The reason of a full run that the mixture search trains in place of a branch."""
SAME_SHARE = 0.005
MAX_FITTED_RUNS = 150
"""The fit keeps the best of a large sweep's runs, which are those that could change the answer."""


class Peers:
    """Comparing only peers isolates the effect of the mixture.

    They are the peers of a mixture search's latest design run, or in any other sweep those of the leader.
    `numbers` lists those that were trained in full, best first, and `branches` lists the others.
    `design` lists the runs to which a mixture search fits its response: its branches, or else full runs.
    """

    def __init__(self, record: Record) -> None:
        self.record = record
        self.sources = training_sources(record.header)
        trained = [each.number for each in line_up([record])[0] if each.configuration.settings.stages]
        design = design_numbers(record)
        if not (trained or design):
            raise InputError(
                f"no trained configuration has finished in {record.folder}. See `hazesweep status`."
            )
        self.reference = max(design) if design else trained[0]
        reference = self._settings(self.reference)
        self.numbers = [number for number in trained if _are_peers(reference, self._settings(number))]
        self.design = [number for number in design if _are_peers(reference, self._settings(number))]
        self.branches = [number for number in self.design if self._settings(number).branch]
        self.rivals = [n for n in trained if _mixtures(self._settings(n)) != _mixtures(reference)]
        """Every configuration with another mixture, peer or not."""
        alike = [
            _mixtures(self._settings(n))
            for n in ([] if design else trained)
            if len(self._settings(n).stages) == len(reference.stages)
        ]
        swept = [
            index
            for index, mixture in enumerate(_mixtures(reference))
            if any(each[index] != mixture for each in alike)
        ]
        self._swept_stages = swept or [len(reference.stages) - 1]

    @cached_property
    def simplex(self) -> MixtureRegion | None:
        """The mixtures that the sweep's simplex allows, if it has one."""
        for dimension in self.record.header.sweep.get("space", {}).values():
            if isinstance(dimension, dict) and "simplex" in dimension:
                return MixtureRegion(self.sources, Simplex.model_validate(dimension).simplex)
        return None

    @cached_property
    def region(self) -> MixtureRegion:
        """The simplex or, without one, the range of shares that the sweep tried."""
        tried = np.array([self.shares(number) for number in self.numbers + self.branches])
        return self.simplex or MixtureRegion.spanning(self.sources, tried)

    def scores(self, number: int) -> dict[int, ImageScores]:
        """The configuration's final scores on each seed that has finished."""
        record = self.record
        finished = (
            each for each in record.trials[number].values() if record.trial_status(each) == "finished"
        )
        return {trial.seed: record.outcomes[trial.jobs[-1]].scores for trial in finished}

    def runs(self, number: int) -> list[ScoredRun]:
        header, is_branch = self.record.header, number in self.branches
        metric, sources = header.objective.metric, objective_sources(header)
        return [
            ScoredRun(
                self.shares(number),
                (seed, is_branch),
                is_branch,
                {name: sign(header) * np.array(scores[name][metric]) for name in sources},
                objective_scenes(self.record.header_for(seed)),
            )
            for seed, scores in self.scores(number).items()
        ]

    @cached_property
    def estimate(self) -> MixtureEstimate | None:
        """The response fitted to the peers. None if too few mixtures can be compared with each other."""
        # The answer stays out of the fit that chose it, or it could lead to one answer after another.
        fitted = self.design if self.design and not self.branches else self.branches + self.numbers
        runs = [run for number in fitted for run in self.runs(number)][:MAX_FITTED_RUNS]
        repeats = [run.repeat for run in runs]
        runs = [run for run in runs if repeats.count(run.repeat) > 1]
        if len({tuple(run.shares.round(3)) for run in runs}) < (
            2 if self.design else 2 * len(self.sources) + 1
        ):
            return None
        header = self.record.header
        return MixtureEstimate(runs, source_weights(header.objective, objective_sources(header)), self.region)

    def shares(self, number: int, stage: int = -1) -> Floats:
        """The sources' shares in a stage whose mixture was swept, averaged over any mixture schedule."""
        swept = self._swept(number)[stage]
        shares = mean_shares(swept.mixture, swept.steps)
        return np.array([shares.get(name, 0.0) for name in self.sources])

    def ratio(self, number: int) -> str:
        stages = self._swept(number)
        ratio = " then ".join(whole_ratio(self.shares(number, i), SAME_SHARE / 5) for i in range(len(stages)))
        is_scheduled = any(len(stage.mixture) > 1 for stage in stages)
        return (
            f"{ratio} (scheduled, as in {self.record.configurations[number].label})"
            if is_scheduled
            else ratio
        )

    def _swept(self, number: int) -> list[StageSettings]:
        stages, branch = self._settings(number).stages, self._settings(number).branch
        return (
            [branch]
            if branch
            else [stages[index] for index in self._swept_stages if index < len(stages)] or stages[-1:]
        )

    def baseline_shares(self, name: str) -> Floats:
        """The shares of `equal` or `natural` weights."""
        records = [self.record.header.sources[source] for source in self.sources]
        sizes = np.array([each.splits["train"] - each.masked if name == "natural" else 1 for each in records])
        return np.asarray(sizes / sizes.sum())

    def is_baseline(self, shares: Floats, name: str) -> bool:
        """Whether these are the baseline's own shares. A simplex's bounds may have moved it."""
        if name == "best single":
            return bool(shares.max() > 1 - SAME_SHARE / 5)
        return bool(np.abs(shares - self.baseline_shares(name)).max() < SAME_SHARE)

    def _settings(self, number: int) -> Settings:
        return self.record.configurations[number].configuration.settings


def design_numbers(record: Record) -> list[int]:
    """The configurations that a mixture search trained to compare mixtures."""
    entries = record.configurations.items()
    return [n for n, each in entries if each.configuration.is_branch or DESIGN in each.configuration.reasons]


def _mixtures(settings: Settings) -> list[object]:
    return [stage.mixture for stage in settings.stages]


def _are_peers(leader: Settings, other: Settings) -> bool:
    if (leader.model, leader.weights_sha256, len(leader.stages)) != (
        other.model,
        other.weights_sha256,
        len(other.stages),
    ):
        return False
    free = {"mixture", "augment", *(["schedule"] if leader.branch else [])}
    return all(
        _are_alike(ours, theirs, free) for ours, theirs in zip(leader.stages, other.stages, strict=True)
    )


def _are_alike(ours: StageSettings, theirs: StageSettings, free: set[str]) -> bool:
    same_policies = all(theirs.augment.get(name, policy) == policy for name, policy in ours.augment.items())
    return same_policies and all(
        value == getattr(theirs, field) for field, value in ours if field not in free
    )
