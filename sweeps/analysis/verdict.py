"""Decides whether a leaderboard has a winner, and says what to do if it has none."""

from collections.abc import Sequence

from lightning_modules.jobs.detection_task import MIN_SCENES
from sweeps.analysis.certainty import RISK, Gap
from sweeps.analysis.contenders import Contender
from sweeps.analysis.objective import is_detected, tolerance
from sweeps.common.text import setting

MAX_NAMED = 4


def verdict(
    ranked: Sequence[Contender],
    unranked: Sequence[Contender],
    gaps: Sequence[Gap],
    unfinished: bool,
    crashed: Sequence[str],
    at_risk: float | None,
    advice: str,
) -> tuple[bool, str]:
    """Whether one row beats all the others, and the sentences that say so."""
    has_branches = any(row.status == "branch" for row in unranked)
    if has_branches and not any(row.finalist for row in ranked):
        return False, "This run compares mixtures by its branches. `hazesweep recommend` gives its answer."
    if len(ranked) < 2:
        if any(not row.record.header.is_validated for row in unranked):
            return False, (
                "This run trains on every scene that is not a test scene, so it has no validation scores. "
                "`hazesweep leaderboard RUN --split test` scores it on the test split."
            )
        return False, "There is nothing to compare: fewer than two configurations have finished."
    leader, rivals = ranked[0].label, list(zip(ranked[1:], gaps[1:], strict=True))
    if unfinished:
        return False, f"{leader} leads so far, but some trials have not finished."
    if crashed:
        reason = f"{len(crashed)} crashed. Repeat the command to retry"
        return False, f"No winner yet: {leader} leads, but {reason}."
    if unsure := [row for row, gap in rivals if gap.low is None]:
        reason = "a source has only one validation scene, so the noise cannot be estimated"
        if all(ranked[0].results.keys().isdisjoint(row.results) for row in unsure):
            reason = f"shares no seed with {_names(unsure)}"
        elif is_detected(ranked[0].record.header):
            reason = f"the noise cannot be estimated from under {MIN_SCENES} photos"
        return False, f"No winner: {leader} leads, but {reason}."
    if tied := [(row, gap) for row, gap in rivals if not gap.is_clear]:
        sentences = [_tie(ranked[0], tied), _risk(ranked[0], at_risk), advice, _pruned(unranked)]
        return False, " ".join(filter(None, sentences))
    second, gap = rivals[0]
    if not gap.covers_seeds:
        remedy = "Add --set search.confirm=2." if "search.confirm" in advice else advice
        return False, f"No winner yet: {leader} leads on these images, but on only one seed. {remedy}"
    return True, f"{leader} wins, {gap.behind:.3g} ahead of {second.label} ({_interval(gap)})."


def _tie(leader: Contender, tied: Sequence[tuple[Contender, Gap]]) -> str:
    (second, gap), others = tied[0], [row for row, _ in tied[1:]]
    also = f" So is its lead over {_names(others)}." if others else ""
    return (
        f"No winner: {_with_settings(leader)} leads, but its margin of {gap.behind:z.2g} over "
        f"{_with_settings(second)} is within the noise ({_interval(gap)}).{also}"
    )


def _risk(leader: Contender, at_risk: float | None) -> str:
    if at_risk is None:
        return ""
    if at_risk == 0:
        return f"Use {leader.label}: the rows that tie with it have nearly the same mixture."
    wanted = tolerance(leader.record.header)
    enough = f", which is within the tolerance of {wanted:.2g}" if at_risk <= wanted else ""
    bound = f"with {1 - RISK:.0%} confidence it is at most {at_risk:.2g} behind the best row"
    return f"Use {leader.label}: {bound}{enough}."


def _pruned(unranked: Sequence[Contender]) -> str:
    count = sum(row.status == "pruned" for row in unranked)
    meaning = "stopped early for scoring below the median of the others at the same step, and not ranked"
    return f"Pruned configurations ({count:,}) were {meaning}." if count else ""


def _interval(gap: Gap) -> str:
    noise = "scenes and seeds" if gap.covers_seeds else "scenes only"
    return f"{1 - RISK:.0%} interval {gap.low:.3g} to {gap.high:.3g}, over {noise}"


def _with_settings(row: Contender) -> str:
    settings = [f"{path} {setting(value)}" for path, value in row.configuration.params.items()]
    shown = settings[:MAX_NAMED] + ["..."] * (len(settings) > MAX_NAMED)
    return f"{row.label} ({', '.join(shown)})" if shown else row.label


def _names(rows: Sequence[Contender]) -> str:
    return ", ".join(row.label for row in rows) if len(rows) <= MAX_NAMED else f"{len(rows):,} others"
