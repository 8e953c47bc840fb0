"""Decides whether a leaderboard has a winner, and says so in one sentence."""

from collections.abc import Sequence

from lightning_modules.jobs.detection_task import MIN_SCENES
from sweeps.analysis.certainty import RISK, Gap
from sweeps.analysis.contenders import Contender
from sweeps.analysis.objective import is_detected

MAX_NAMED = 4


def verdict(
    ranked: Sequence[Contender], gaps: Sequence[Gap], unfinished: bool, crashed: Sequence[str]
) -> tuple[bool, str]:
    if len(ranked) < 2:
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
    if tied := [row for row, gap in rivals if not gap.is_clear]:
        return False, f"No winner: {leader} leads, but its lead over {_names(tied)} is within the noise."
    second, gap = rivals[0]
    if not gap.covers_seeds:
        remedy = "Add --set search.confirm=2."
        return False, f"No winner yet: {leader} leads on these images, but on only one seed. {remedy}"
    interval = f"{1 - RISK:.0%} interval {gap.low:.3g} to {gap.high:.3g}, over scenes and seeds"
    return True, f"{leader} wins, {gap.behind:.3g} ahead of {second.label} ({interval})."


def _names(rows: Sequence[Contender]) -> str:
    return ", ".join(row.label for row in rows) if len(rows) <= MAX_NAMED else f"{len(rows):,} others"
