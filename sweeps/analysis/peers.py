"""The leader's peers: the configurations that differ from it only in their mixture."""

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
    """`numbers` lists the peers, best first. Comparing only peers isolates the effect of the mixture."""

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
            # The finalists were picked for another objective, so rank by the search's seeds alone.
            trained.sort(key=lambda number: -sign(record.header) * (row_score(record, number) or 0))
        leader = self._settings(trained[0])
        self.contenders = len(trained)
        self.numbers = [number for number in trained if _are_peers(leader, self._settings(number))]
        self.rivals = [number for number in trained if _mixtures(self._settings(number)) != _mixtures(leader)]
        """Every configuration with another mixture, peer or not. To win, the leader must beat them all."""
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
        """The mixtures that the sweep's simplex allows or, without one, the range that it tried."""
        for dimension in self.record.header.sweep.get("space", {}).values():
            if isinstance(dimension, dict) and "simplex" in dimension:
                return MixtureRegion(self.sources, Simplex.model_validate(dimension).simplex)
        return MixtureRegion.spanning(
            self.sources, np.array([self.shares(number) for number in self.numbers])
        )

    def scores(self, number: int) -> dict[int, ImageScores]:
        return {seed: outcome.scores for seed, outcome in self.record.ranked_results(number).items()}

    def shares(self, number: int, stage: int = -1) -> Floats:
        """The sources' shares in a stage whose mixture was swept, averaged over any mixture schedule."""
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
        """The best peer for each baseline mixture, or None where that mixture was not trained."""
        reasons = {n: self.record.configurations[n].configuration.reasons for n in self.numbers}
        return {
            name: next((n for n in self.numbers if name in reasons[n] or self.is_baseline(n, name)), None)
            for name in ("equal", "natural", "best single")
        }

    def is_baseline(self, number: int, name: str) -> bool:
        """Whether a configuration has this baseline's own mixture. A simplex's bounds may have moved it."""
        shares = self.shares(number)
        if name == "best single":
            return bool(shares.max() == 1)
        records = [self.record.header.sources[source] for source in self.sources]
        sizes = np.array([each.splits["train"] - each.masked if name == "natural" else 1 for each in records])
        return bool(np.abs(shares - sizes / sizes.sum()).max() < SAME_SHARE)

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
