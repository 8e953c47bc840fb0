"""The rows that differ from the leader in nothing but their mixture."""

from statistics import fmean

import numpy as np

from data_shards.errors import InputError
from lightning_modules.settings import ImageScores, StageSettings
from sweeps.analysis.objective import objective_value, sign, source_means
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
        self.sources = [name for name, source in record.header.sources.items() if source.role == "train"]
        trained = [
            number for number in record.rows if record.is_ranked(number) and self._settings(number).stages
        ]
        if not trained:
            raise InputError(
                f"no trained configuration has finished in {record.folder}. See `hazesweep status`."
            )
        finalists = [] if reweighted else record.finalists.numbers

        def place(number: int) -> tuple[bool, float]:
            results = record.ranked_results(number) if number in finalists else record.results(number)
            score = fmean(objective_value(record.header, each.scores) for each in results.values())
            return number not in finalists, -sign(record.header) * score

        trained.sort(key=place)
        leader = self._settings(trained[0])
        self.contenders = len(trained)
        self.numbers = [number for number in trained if _are_peers(leader, self._settings(number))]
        self._branches = [
            number
            for number, row in record.rows.items()
            if row.configuration.origin == "branch"
            and record.status(number) == "finished"
            and _are_peers(leader, self._settings(number))
        ]
        swept = (
            index
            for index, stage in enumerate(leader.stages)
            if any(self._settings(number).stages[index].mixture != stage.mixture for number in self.numbers)
        )
        self._stage = max(swept, default=-1)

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

    def shares(self, number: int) -> Floats:
        """In the stage whose mixture was swept, and averaged over any schedule."""
        settings = self._settings(number)
        if settings.branch is not None:
            return shares_of(settings, self.sources)
        stage = settings.stages[self._stage]
        shares = mean_shares(stage.mixture, stage.steps)
        return np.array([shares.get(name, 0.0) for name in self.sources])

    def ratio(self, number: int) -> str:
        is_scheduled = len(self._settings(number).stages[self._stage].mixture) > 1
        ratio = whole_ratio(self.shares(number), SAME_SHARE / 5)
        return f"{ratio} (scheduled, as in {self.record.rows[number].label})" if is_scheduled else ratio

    def baselines(self) -> dict[str, int | None]:
        """The rows of equal weights, natural weights and the best single source, where they were trained."""
        records = [self.record.header.sources[name] for name in self.sources]
        sizes = np.array([source.splits["train"] - source.masked for source in records])
        tests = {
            "equal": lambda shares: np.abs(shares - 1 / len(shares)).max() < SAME_SHARE,
            "natural": lambda shares: np.abs(shares - sizes / sizes.sum()).max() < SAME_SHARE,
            "best single": lambda shares: shares.max() == 1,
        }
        return {
            role: next(
                (
                    n
                    for n in self.numbers
                    if test(self.shares(n)) or role in self.record.rows[n].configuration.roles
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
        return self.record.rows[number].configuration.settings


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
