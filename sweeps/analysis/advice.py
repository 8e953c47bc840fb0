"""Works out how many fresh seeds would bring the leader's `at_risk` within the tolerance."""

from collections.abc import Sequence

import numpy as np

from sweeps.analysis.certainty import Gap, Variance, at_risk, half_width, tail_risk
from sweeps.analysis.contenders import Contender, can_repeat, rivals
from sweeps.analysis.objective import objective_scenes, source_weights, tolerance
from sweeps.analysis.peers import design_numbers
from sweeps.analysis.repeats import FIRST_REPEATS, MAX_FINALISTS, runs_spent, stops
from sweeps.config.model import Objective
from sweeps.record.entries import Header

CONFIRMS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 100)
"""The values of `search.confirm` that may be advised, up to its limit."""
AIM = 0.85
"""Plan for this share of the promised bound, because the bound is the largest of several noisy intervals."""
MORE_SCENES = "start a new run with more validation scenes (`val` in a source)"


def advice(ranked: Sequence[Contender], gaps: Sequence[Gap]) -> str:
    """What more runs would buy in a finished sweep, with the command and its cost. It may be empty."""
    leader, against = ranked[0], rivals(ranked, gaps)
    record, risk = leader.record, at_risk([gap for _, gap in against])
    wanted = tolerance(record.header)
    if risk is not None and risk <= wanted:
        return ""
    if not record.finalists.numbers and design_numbers(record):
        return "`hazesweep recommend` says what more repeats of the mixture search would buy."
    close = [(row, gap) for row, gap in against if risk is None or (gap.low or 0) < -wanted]
    if any(row.record is not record for row, _ in close):
        return "To compare the leading configurations on the same fresh seeds, list them in one sweep."
    if any(gap.low is None for _, gap in close):
        return f"To measure the noise, {MORE_SCENES}."
    own = Objective.model_validate(record.header.sweep.get("objective", record.header.objective))
    if (own.metric, own.across) != (record.header.objective.metric, record.header.objective.across):
        return "This run spends its repeats on its own objective. Start a new run with this `objective`."
    if not any(can_repeat(leader, row) for row, _ in close):
        trained = [row for row in ranked if not row.configuration.is_external]
        if leader.configuration.is_external and all(row.configuration.is_external for row, _ in close):
            return f"To tell the added models apart, {MORE_SCENES}."
        seeds, runs = len(record.results(trained[0].number)) + 1, len(trained)
        return (
            "An added model has scores on the search's scenes only. To compare it on one more seed, "
            f"run the sweep again with --set search.seeds={seeds}, which costs about {runs} more run(s)."
        )

    def command(confirm: int) -> str:
        runs = min(MAX_FINALISTS, len(ranked)) * confirm - runs_spent(record)
        return f"the sweep again with --set search.confirm={confirm}, which costs at most {runs} more runs."

    if risk is None:
        return f"To measure the noise between seeds, run {command(FIRST_REPEATS)}"
    repeatable = [gap for row, gap in against if can_repeat(leader, row)]
    for target in (wanted, risk / 2, risk * 3 / 4):
        if target >= wanted and (confirm := _enough(leader, repeatable, len(ranked), AIM * target)):
            return f"To bring the bound from {risk:.2g} down to about {target:.2g}, run {command(confirm)}"
    return f"More seeds would do little for the bound of {risk:.2g}. To narrow it, {MORE_SCENES}."


def _enough(leader: Contender, gaps: Sequence[Gap], rows: int, target: float) -> int | None:
    """The smallest `search.confirm` that pays for repeating each rival until it risks at most `target`."""
    record = leader.record
    searched = len(record.results(leader.number))
    behind, luck, scene_error, seed_error, seeds = np.array(
        [(gap.behind, gap.luck, gap.scene_error, gap.seed_error, gap.seeds) for gap in gaps]
    ).T
    done = np.maximum(0, seeds - searched).astype(int)
    noise, freedom = np.array(_scene_noise(record.header, max(*CONFIRMS, *done))).T
    # The leader was picked for its score, so expect each gap to close by at least a standard error.
    expected = np.maximum(0, behind - np.maximum(luck, np.hypot(scene_error, seed_error)))
    close = sum((gap.low or 0) < -target for gap in gaps)
    # The seed noise is estimated from a few repeats, so plan for one standard error more of it.
    unsure = np.sqrt(2 / max(1, (done > 0) @ (seeds - 1)))
    seed_variance = seeds * (seed_error**2 + unsure * (scene_error**2 + seed_error**2))
    for confirm in (each for each in CONFIRMS if each > len(record.finalists.seeds)):
        risk, needed = tail_risk(rows, len(stops(confirm))), np.full(len(gaps), np.inf)
        for count in [*reversed(stops(confirm)), 0]:
            repeats = np.maximum(count, done)
            from_scenes = Variance(scene_error**2 * noise[repeats] / noise[done], freedom[repeats])
            from_seeds = Variance(seed_variance / (searched + repeats), close * max(count, 2))
            needed = np.where(half_width(risk, from_scenes, from_seeds) - expected <= target, repeats, needed)
        leaders = max(0, needed.max() - (len(leader.results) - searched))
        if runs_spent(record) + (needed - done).sum() + leaders <= MAX_FINALISTS * confirm:
            return confirm
    return None


def _scene_noise(header: Header, most: int) -> list[tuple[float, int]]:
    """After 0 to `most` fresh seeds: the relative variance from scenes, and its degrees of freedom."""
    seen: dict[str, set[str]] = {name: set() for name in objective_scenes(header)}
    weights, found = source_weights(header.objective, seen) or dict.fromkeys(seen, 1.0), []
    for fold in range(1 + len(header.folds)):
        for name, scenes in objective_scenes(header.on_fold(fold)).items():
            seen[name].update(scenes)
        variance = sum(weight**2 / len(seen[name]) for name, weight in weights.items())
        found.append((variance, min(len(seen[name]) for name in weights) - 1))
    return found + found[-1:] * most
