"""Puts the configurations of one or more runs in rank order, merging those that several runs trained."""

import heapq
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from lightning_modules.jobs.schema import Outcome
from sweeps.analysis.certainty import Gap, ScoresBySeed, gaps_to_first
from sweeps.analysis.objective import objective_value, sign
from sweeps.config.configuration import Configuration
from sweeps.record.code_copy import references_of
from sweeps.record.entries import Header
from sweeps.record.record import Record


@dataclass
class Contender:
    """A configuration with its results. `results` (validation) and `tests` are keyed by seed."""

    record: Record
    number: int
    label: str
    status: str
    results: dict[int, Outcome]
    tests: dict[int, Outcome]
    finalist: bool = False
    score: float | None = None
    jobs: dict[str, float] = field(default_factory=dict)
    """The seconds that each of its jobs took."""

    @property
    def configuration(self) -> Configuration:
        return self.record.configurations[self.number].configuration

    def rescore(self) -> None:
        header = self.record.header
        self.score = fmean([objective_value(header, each.scores) for each in self.results.values()])


def line_up(records: Sequence[Record]) -> tuple[list[Contender], list[Contender]]:
    """Return the finished configurations, best first, and the unranked ones."""
    everyone = [
        _contender(record, number, prefix)
        for record, prefix in zip(records, _prefixes(records), strict=True)
        for number in record.configurations
    ]
    finished = [each for each in everyone if each.score is not None]
    direction = sign(records[0].header)

    def worse(contender: Contender) -> float:
        return -direction * (contender.score or 0)

    # A run's finalists have more seeds than the configurations that they beat, so they stay ahead of those.
    # Against other runs, and models that `evaluate` added, only the score counts.
    queues: dict[Hashable, list[Contender]] = {}
    for each in _pooled(finished) if len(records) > 1 else finished:
        queues.setdefault(each.configuration.is_external or each.record, []).append(each)
    for key, queue in queues.items():
        queue.sort(key=lambda each: (isinstance(key, Record) and not each.finalist, worse(each)))
    return list(heapq.merge(*queues.values(), key=worse)), [each for each in everyone if each.score is None]


def gaps(header: Header, ranked: Sequence[Contender]) -> list[Gap]:
    """Each configuration's gap to the leader. One that shares no seed with the leader gets no interval."""
    if len(ranked) < 2:
        return [Gap(0.0)] * len(ranked)
    seeds = {seed for each in ranked for seed in each.results}
    scores = [_by_seed(each, seeds) for each in ranked]
    paired = [place for place, each in enumerate(scores) if not each.keys().isdisjoint(scores[0])]
    found = gaps_to_first(header, [scores[place] for place in paired], contenders=len(ranked))
    by_place, first = dict(zip(paired, found, strict=True)), ranked[0].score or 0
    return [
        by_place.get(place) or Gap(sign(header) * (first - (each.score or 0)))
        for place, each in enumerate(ranked)
    ]


def _by_seed(contender: Contender, seeds: set[int]) -> ScoresBySeed:
    scores = {seed: outcome.scores for seed, outcome in contender.results.items()}
    if not contender.configuration.is_external:
        return scores
    # This run did not train the model, so any seed would have scored the same.
    return dict.fromkeys(sorted(seeds), next(iter(scores.values())))


def _prefixes(records: Sequence[Record]) -> list[str]:
    if len(records) == 1:
        return [""]
    names = [record.folder.resolve().name for record in records]
    is_plain = len(set(names)) == len(names)
    return [f"{name if is_plain else record.folder}/" for name, record in zip(names, records, strict=True)]


def _contender(record: Record, number: int, prefix: str) -> Contender:
    row, status = record.configurations[number], record.status(number)
    if status == "finished" and row.configuration.is_branch:
        status = "branch"
    jobs = (job for trial in record.trials[number].values() for job in trial.jobs if job in record.outcomes)
    contender = Contender(
        record,
        number,
        label=prefix + row.label,
        status="waiting" if status == "held" else status,
        results=record.ranked_results(number),
        tests=record.test_results(number) if number in record.tests else {},
        jobs={job: record.outcomes[job].seconds for job in jobs},
    )
    if status == "finished":
        contender.finalist = number in record.finalists.numbers
        contender.rescore()
    return contender


def _pooled(finished: list[Contender]) -> list[Contender]:
    """Merge each configuration that several runs trained into one, with all their seeds."""
    kept: dict[Hashable, Contender] = {}
    for each in sorted(finished, key=lambda each: not each.finalist):
        sources = each.record.header.sources.items()
        masked = frozenset((name, source.masked) for name, source in sources if source.role == "train")
        # A folder of outputs is known only by its name, which two runs may give to different things.
        apart = masked if each.configuration.settings.stages else round(each.score or 0, 3)
        # Two runs may also use the same name for different plugin code.
        code = frozenset(map(each.record.header.code.get, references_of(each.configuration.settings)))
        first = kept.setdefault((each.record.configurations[each.number].key, apart, code), each)
        if first is not each:
            first.label += f" = {each.label}"
            first.results |= {seed: one for seed, one in each.results.items() if seed not in first.results}
            first.tests, first.jobs = each.tests | first.tests, each.jobs | first.jobs
            first.rescore()
    return list(kept.values())
