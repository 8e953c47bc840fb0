"""Puts the configurations of one or more runs in rank order, merging those that several runs trained."""

import heapq
import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from lightning_modules.jobs.schema import ImageScores, Outcome, StageSettings
from sweeps.analysis.certainty import Gap, ScoresBySeed, gaps_to_first
from sweeps.analysis.comparability import common_header
from sweeps.analysis.levelling import on_first_fold
from sweeps.analysis.objective import objective_scenes, objective_value, row_score, sign
from sweeps.analysis.repeats import looks, repeats_vary
from sweeps.config.configuration import Configuration, Settings
from sweeps.record.code_copy import references_of
from sweeps.record.entries import Header, Trial
from sweeps.record.record import Record

SAME_MIXTURE = 0.1
"""Two mixtures are near-identical if no share differs by more than this fraction of itself."""


@dataclass
class Contender:
    """A configuration with its results. `results` (validation) and `tests` are keyed by seed."""

    record: Record
    number: int
    label: str
    status: str
    results: dict[int, Outcome]
    tests: dict[int, Outcome]
    headers: dict[int, Header]
    """The header that lists the images of each seed in `results`."""
    scores: dict[int, ImageScores] = field(default_factory=dict)
    """The scores in `results`, moved to the level of fold 0. Empty unless it finished or is a branch."""
    finalist: bool = False
    score: float | None = None
    jobs: dict[str, float] = field(default_factory=dict)
    """The seconds that each of its jobs took."""
    twins: list["Contender"] = field(default_factory=list)
    """The same configuration in other runs, whose seeds have been merged into this one."""

    @property
    def configuration(self) -> Configuration:
        return self.record.configurations[self.number].configuration


def line_up(records: Sequence[Record]) -> tuple[list[Contender], list[Contender]]:
    """Return the finished configurations, best first, and the unranked ones."""
    everyone = [
        _contender(record, number, prefix)
        for record, prefix in zip(records, _prefixes(records), strict=True)
        for number in record.configurations
    ]
    if not records[0].header.is_validated:
        for each in everyone:
            each.scores = {seed: one.scores for seed, one in each.results.items()}
        return [], everyone
    finished = [each for each in everyone if each.status == "finished"]
    finished = _pooled(finished) if len(records) > 1 else finished
    header, direction = common_header(records), sign(records[0].header)
    scored = finished + [each for each in everyone if each.status == "branch"]
    by_seed = [{s: (each.headers[s], one.scores) for s, one in each.results.items()} for each in scored]
    for each, scores in zip(scored, on_first_fold(header, by_seed), strict=True):
        each.scores = scores
    for each in finished:
        each.score = _mean_score(header, each.scores.values())

    def worse(contender: Contender) -> float:
        return -direction * (contender.score or 0)

    # A run's finalists have more seeds than the configurations that they beat, so they stay ahead of those.
    # Against other runs, and models that `evaluate` added, only the score counts.
    queues: dict[Hashable, list[Contender]] = {}
    for each in finished:
        queues.setdefault(each.configuration.is_external or each.record, []).append(each)
    for key, queue in queues.items():
        finalists_lead = isinstance(key, Record) and _finalists_won(queue)
        queue.sort(key=lambda each: (finalists_lead and not each.finalist, worse(each)))
    unranked = [each for each in everyone if each.status != "finished"]
    return list(heapq.merge(*queues.values(), key=worse)), unranked


def gaps(header: Header, ranked: Sequence[Contender]) -> list[Gap]:
    """Each configuration's gap to the leader. One that shares no seed with the leader gets no interval."""
    if len(ranked) < 2:
        return [Gap(0.0)] * len(ranked)
    # Two runs may use one seed on different scenes. Those of the better trained row then count.
    headers: dict[int, Header] = {}
    for each in sorted(ranked, key=lambda each: each.configuration.is_external):
        headers |= {seed: one for seed, one in each.headers.items() if seed not in headers}
    scores = [_on_same_scenes(each, headers) for each in ranked]
    paired = [place for place, each in enumerate(scores) if not each.keys().isdisjoint(scores[0])]
    most_looks = max(map(looks, {each.record for each in ranked}))
    found = gaps_to_first(header, [scores[place] for place in paired], len(ranked), headers, most_looks)
    by_place, first = dict(zip(paired, found, strict=True)), ranked[0].score or 0
    return [
        by_place.get(place) or Gap(sign(header) * (first - (each.score or 0)))
        for place, each in enumerate(ranked)
    ]


def rivals(ranked: Sequence[Contender], behind: Sequence[Gap]) -> list[tuple[Contender, Gap]]:
    """The rows after the leader with their gaps, except for those that are near-identical to it."""
    leader, pairs = ranked[0].configuration.settings, zip(ranked[1:], behind[1:], strict=True)
    return [(row, gap) for row, gap in pairs if not are_near_identical(leader, row.configuration.settings)]


def are_near_identical(one: Settings, other: Settings) -> bool:
    """Whether two configurations differ only in their mixtures, and by too little to matter."""
    return (
        (one.model, one.weights_sha256, len(one.stages))
        == (other.model, other.weights_sha256, len(other.stages))
        and all(map(_are_near, one.stages, other.stages))
        and one.stages != other.stages
    )


def can_repeat(one: Contender, other: Contender) -> bool:
    """Whether fresh seeds would add to the comparison. An added model has scores on fold 0 only."""
    header, added = one.record.header, sum(each.configuration.is_external for each in (one, other))
    return not added or (added == 1 and objective_scenes(header.on_fold(1)) == objective_scenes(header))


def _are_near(one: StageSettings, other: StageSettings) -> bool:
    return (
        one.mixture.keys() == other.mixture.keys()
        and all(
            math.isclose(shares.get(name, 0), other.mixture[step].get(name, 0), rel_tol=SAME_MIXTURE)
            for step, shares in one.mixture.items()
            for name in shares | other.mixture[step]
        )
        and one.model_copy(update={"mixture": other.mixture}) == other
    )


def _finalists_won(queue: Sequence[Contender]) -> bool:
    """Whether a finalist is best on the search's seeds. If not, they were picked for another objective."""
    best = max(queue, key=lambda each: sign(each.record.header) * (row_score(each.record, each.number) or 0))
    return best.finalist


def _on_same_scenes(contender: Contender, headers: dict[int, Header]) -> ScoresBySeed:
    """The contender's scores on those seeds of `headers` for which it was validated on the same scenes."""
    # This run did not train an added model, so any seed would have scored the same.
    any_seed = next(iter(contender.scores))
    own = {seed: any_seed if contender.configuration.is_external else seed for seed in headers}
    return {
        seed: contender.scores[own[seed]]
        for seed, header in headers.items()
        if own[seed] in contender.scores
        and objective_scenes(contender.headers[own[seed]]) == objective_scenes(header)
    }


def _mean_score(header: Header, repeats: Iterable[ImageScores]) -> float:
    return fmean(objective_value(header, each) for each in repeats)


def _prefixes(records: Sequence[Record]) -> list[str]:
    if len(records) == 1:
        return [""]
    names = [record.folder.resolve().name for record in records]
    is_plain = len(set(names)) == len(names)
    return [f"{name if is_plain else record.folder}/" for name, record in zip(names, records, strict=True)]


def counted_results(record: Record, number: int) -> dict[int, Outcome]:
    """The validation results that a row's scores are averaged over, by seed."""
    results, repeats = record.ranked_results(number), _repeats(record, number)
    counts_all = repeats and record.is_ranked(number) and repeats_vary(record)
    return results | repeats if counts_all else results


def _repeats(record: Record, number: int) -> dict[int, Outcome]:
    return {
        seed: record.outcomes[trial.jobs[-1]]
        for seed, trial in record.trials[number].items()
        if trial.purpose == "confirm" and record.trial_status(trial) == "finished"
    }


def _with_additions(
    record: Record, trials: dict[int, Trial], results: dict[int, Outcome]
) -> dict[int, Outcome]:
    if not record.additions.scores:
        return results
    return {
        seed: one.model_copy(update={"scores": record.additions.extended(trials[seed].jobs[-1], one.scores)})
        for seed, one in results.items()
    }


def _contender(record: Record, number: int, prefix: str) -> Contender:
    row, status = record.configurations[number], record.status(number)
    if status == "finished" and row.configuration.is_branch:
        status = "branch"
    jobs = (job for trial in record.trials[number].values() for job in trial.jobs if job in record.outcomes)
    results = counted_results(record, number)
    tests = record.test_results(number) if number in record.tests else {}
    is_repeated = not results.keys().isdisjoint(_repeats(record, number))
    return Contender(
        record,
        number,
        label=prefix + row.label,
        status="waiting" if status == "held" else status,
        results=_with_additions(record, record.trials[number], results),
        tests=_with_additions(record, record.tests[number], tests) if tests else {},
        headers={seed: record.header_for(seed) for seed in results},
        finalist=status == "finished" and (is_repeated or number in record.finalists.numbers),
        jobs={job: record.outcomes[job].seconds for job in jobs},
    )


def _pooled(finished: list[Contender]) -> list[Contender]:
    """Merge each configuration that several runs trained into one, with all their seeds."""
    kept: dict[Hashable, Contender] = {}
    for each in sorted(finished, key=lambda each: not each.finalist):
        sources = each.record.header.sources.items()
        masked = frozenset((name, source.masked) for name, source in sources if source.role == "train")
        # A folder of outputs is known only by its name, which two runs may give to different things.
        is_trained = bool(each.configuration.settings.stages)
        apart = masked if is_trained else round(row_score(each.record, each.number) or 0, 3)
        # Two runs may also use the same name for different plugin code.
        code = frozenset(map(each.record.header.code.get, references_of(each.configuration.settings)))
        first = kept.setdefault((each.record.configurations[each.number].key, apart, code), each)
        if first is not each:
            first.label += f" = {each.label}"
            first.twins.append(each)
            first.results |= {seed: one for seed, one in each.results.items() if seed not in first.results}
            first.tests, first.jobs = each.tests | first.tests, each.jobs | first.jobs
            first.headers = each.headers | first.headers
    return list(kept.values())
