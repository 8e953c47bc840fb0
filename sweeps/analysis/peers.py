"""The rows that differ from the leader in nothing but their mixture."""

from collections.abc import Callable

import numpy as np

from data_shards.errors import InputError
from lightning_modules.jobs.schema import ImageScores, StageSettings
from sweeps.analysis.contenders import line_up
from sweeps.analysis.objective import row_score, sign, source_means, training_sources
from sweeps.analysis.response import Response, shares_of
from sweeps.config.configuration import Settings
from sweeps.config.mixtures import mean_shares
from sweeps.config.model import Simplex
from sweeps.config.simplex import Floats, MixtureRegion, whole_ratio
from sweeps.record.record import Record

SAME_SHARE = 0.005


class Peers:
    """`numbers` holds them best first, so that the mixture gets credit only for its own gain."""

    def __init__(self, record: Record, reweighted: bool = False) -> None:
        self.record = record
        self.sources = training_sources(record.header)
        ranked = [each for each in line_up([record])[0] if each.configuration.settings.stages]
        if not ranked:
            raise InputError(
                f"no trained configuration has finished in {record.folder}. See `hazesweep status`."
            )
        trained = [each.number for each in ranked]
        if reweighted:
            # The finalists were picked for another objective, so only the search's own seeds order the rows.
            trained.sort(key=lambda number: -sign(record.header) * (row_score(record, number) or 0))
        leader = self._settings(trained[0])
        self.contenders = len(trained)
        self.numbers = [number for number in trained if _are_peers(leader, self._settings(number))]
        self.rivals = [number for number in trained if _mixtures(self._settings(number)) != _mixtures(leader)]
        """Every row on another mixture, whatever else it changes. The leader has to beat them all."""
        self._branches = [
            number
            for number, row in record.configurations.items()
            if row.configuration.is_branch
            and record.status(number) == "finished"
            and _are_peers(leader, self._settings(number))
        ]
        alike = [
            _mixtures(self._settings(n))
            for n in trained
            if len(self._settings(n).stages) == len(leader.stages)
        ]
        swept = [
            index
            for index, mixture in enumerate(_mixtures(leader))
            if any(each[index] != mixture for each in alike)
        ]
        self._swept_stages = swept or [len(leader.stages) - 1]

    @property
    def has_branches(self) -> bool:
        return bool(self._branches)

    @property
    def region(self) -> MixtureRegion:
        """What the sweep allowed or, without a simplex, what it tried."""
        for dimension in self.record.header.sweep.get("space", {}).values():
            if isinstance(dimension, dict) and "simplex" in dimension:
                return MixtureRegion(self.sources, Simplex.model_validate(dimension).simplex)
        return MixtureRegion.spanning(
            self.sources, np.array([self.shares(number) for number in self.numbers])
        )

    def scores(self, number: int) -> dict[int, ImageScores]:
        return {seed: outcome.scores for seed, outcome in self.record.ranked_results(number).items()}

    def shares(self, number: int, stage: int = -1) -> Floats:
        """In the last of the stages whose mixture was swept, and averaged over any schedule."""
        settings = self._settings(number)
        if settings.branch is not None:
            return shares_of(settings, self.sources)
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
        stages = self._settings(number).stages
        return [stages[index] for index in self._swept_stages if index < len(stages)] or stages[-1:]

    def baselines(self) -> dict[str, int | None]:
        """The rows of equal weights, natural weights and the best single source, where they were trained."""
        records = [self.record.header.sources[name] for name in self.sources]
        sizes = np.array([source.splits["train"] - source.masked for source in records])
        tests: dict[str, Callable[[Floats], bool]] = {
            "equal": lambda shares: np.abs(shares - 1 / len(shares)).max() < SAME_SHARE,
            "natural": lambda shares: np.abs(shares - sizes / sizes.sum()).max() < SAME_SHARE,
            "best single": lambda shares: shares.max() == 1,
        }
        return {
            role: next(
                (
                    n
                    for n in self.numbers
                    if test(self.shares(n)) or role in self.record.configurations[n].configuration.reasons
                ),
                None,
            )
            for role, test in tests.items()
        }

    def response(self) -> Response | None:
        numbers = self._branches + self.numbers
        mixtures = np.array([self.shares(number) for number in numbers])
        if len(np.unique(mixtures.round(3), axis=0)) <= 2 * len(self.sources):
            return None
        scores = np.array([source_means(self.record, number, self.sources) for number in numbers])
        return Response(
            mixtures, scores, np.array([number not in self._branches for number in numbers], float)
        )

    def _settings(self, number: int) -> Settings:
        return self.record.configurations[number].configuration.settings


def _mixtures(settings: Settings) -> list[object]:
    return [stage.mixture for stage in settings.stages]


def _are_peers(leader: Settings, other: Settings) -> bool:
    if (leader.model, leader.weights_sha256, len(leader.stages)) != (
        other.model,
        other.weights_sha256,
        len(other.stages),
    ):
        return False
    free = {"mixture", "augment", *(["schedule"] if other.branch else [])}
    return all(
        _are_alike(ours, theirs, free) for ours, theirs in zip(leader.stages, other.stages, strict=True)
    )


def _are_alike(ours: StageSettings, theirs: StageSettings, free: set[str]) -> bool:
    same_policies = all(theirs.augment.get(name, policy) == policy for name, policy in ours.augment.items())
    return same_policies and all(
        value == getattr(theirs, field) for field, value in ours if field not in free
    )
