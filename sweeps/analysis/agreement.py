"""Checks a no-reference objective against PSNR, on the paired sources of the same sweep.

Noise and oversharpening can improve such a score while they ruin the image, and only ground truth shows it.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from statistics import fmean

import numpy as np
from pydantic import BaseModel

from lightning_modules.jobs.schema import Means, mean_scores
from sweeps.analysis.objective import needs_no_reference, sign, training_sources
from sweeps.record.entries import Header
from sweeps.record.record import Record

MIN_RUNS = 3
"""Two runs always correlate perfectly, one way or the other."""
MIN_CORRELATION = 0.5


class Agreement(BaseModel):
    """How the objective's metric and PSNR ordered the runs on one paired source."""

    correlation: float
    """Spearman's rank correlation: 1 for the same order, 0 for none and -1 for the reverse."""
    psnr_lost: float
    """The dB by which the run that the metric prefers is behind the run that PSNR prefers."""
    runs: int


def agreement(*records: Record) -> dict[str, Agreement]:
    """By paired source. It is empty if the objective needs a reference, or too few runs can be compared."""
    header = records[0].header
    if not (needs_no_reference(header) and header.is_validated):
        return {}
    found, groups = {}, _comparable_runs(records)
    for source in training_sources(header):
        tables = (
            np.array(
                [(sign(header) * run[source][header.objective.metric], run[source]["psnr"]) for run in runs]
            )
            for runs in groups
        )
        if varied := [table for table in tables if np.ptp(table, axis=0).all()]:
            from scipy.stats import spearmanr  # Slow to import, and most objectives need no check.

            sizes = list(map(len, varied))
            found[source] = Agreement(
                correlation=fmean([float(spearmanr(*table.T).statistic) for table in varied], sizes),
                psnr_lost=fmean(
                    [table[:, 1].max() - table[table[:, 0].argmax(), 1] for table in varied], sizes
                ),
                runs=sum(sizes),
            )
    return found


def _comparable_runs(records: tuple[Record, ...]) -> list[list[Means]]:
    """The finished runs' mean scores, in groups that share a seed, scenes and a kind of schedule."""
    groups: dict[Hashable, dict[str, Means]] = defaultdict(dict)
    for record in records:
        for number, entry in record.configurations.items():
            for seed, trial in record.trials[number].items():
                if record.trial_status(trial) == "finished":
                    group = groups[seed, record.header_for(seed).held_out, entry.configuration.is_branch]
                    group[trial.jobs[-1]] = mean_scores([record.outcomes[trial.jobs[-1]].scores])
    return [list(group.values()) for group in groups.values() if len(group) >= MIN_RUNS]


def describe_agreement(header: Header, found: Mapping[str, Agreement]) -> str:
    """The result of `agreement` in words. It is empty if the objective needs a reference."""
    if not (needs_no_reference(header) and header.is_validated):
        return ""
    metric = header.objective.metric
    if not found:
        return (
            f"Whether {metric} agrees with PSNR is unknown: that takes {MIN_RUNS} runs with different scores."
        )
    correlations = ", ".join(f"{each.correlation:z.2f} on {name}" for name, each in found.items())
    lost = fmean(each.psnr_lost for each in found.values())
    is_poor = min(each.correlation for each in found.values()) < MIN_CORRELATION
    return (
        f"On the paired sources, the rank correlation of {metric} with PSNR is {correlations}. Choosing by "
        f"{metric} there loses {lost:.2f} dB on average."
    ) + " The two agree poorly, so look at the pictures in the report before you trust this order." * is_poor


def harm_warning(header: Header, model: str, means: Means, hazy: Means) -> str:
    """A sentence if a no-reference objective's choice is worse than no dehazing. Otherwise empty."""
    if not needs_no_reference(header):
        return ""
    harmed = [
        f"{name} ({scores['psnr']:.2f} dB against {hazy[name]['psnr']:.2f})"
        for name, scores in means.items()
        if "psnr" in scores and scores["psnr"] < hazy[name]["psnr"]
    ]
    return (
        f"Warning: by PSNR, {model} is worse than the hazy input on {' and '.join(harmed)}." if harmed else ""
    )
