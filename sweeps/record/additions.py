"""The scores and costs that were added to a run after its trials had ended."""

from lightning_modules.jobs.schema import ImageScores
from sweeps.record.entries import Cost, CostMeasured, MetricAdded, MetricRecord, Rescored

HAZY_VAL_JOB = "hazy-val"
"""Stands for the hazy input's scores in the header, which no job computed."""
HAZY_TEST_JOB = "hazy-test"
"""The id of the job that scores the hazy input on the test split."""


class Additions:
    """These are kept apart from the jobs' outcomes, which stay as the sweep recorded them."""

    def __init__(self) -> None:
        self.metrics: dict[str, MetricRecord] = {}
        self.scores: dict[str, ImageScores] = {}
        """By job. A job may lack any of `metrics`, on any source."""
        self.costs: dict[int, Cost] = {}
        """By configuration number."""

    def apply(self, entry: MetricAdded | Rescored | CostMeasured) -> None:
        match entry:
            case MetricAdded():
                self.metrics[entry.name] = entry.metric
                # Any earlier scores under this name were computed in another way.
                for scores in self.scores.values():
                    for by_metric in scores.values():
                        by_metric.pop(entry.name, None)
            case Rescored():
                for source, by_metric in entry.scores.items():
                    known = {name: each for name, each in by_metric.items() if name in self.metrics}
                    self.scores.setdefault(entry.job, {}).setdefault(source, {}).update(known)
            case CostMeasured():
                self.costs |= dict.fromkeys(entry.numbers, entry.cost)

    @property
    def scored_metrics(self) -> dict[str, MetricRecord]:
        """The added metrics, except for any that failed on its first images, which are the hazy input's."""
        hazy = [
            scores for job in (HAZY_VAL_JOB, HAZY_TEST_JOB) for scores in self.scores.get(job, {}).values()
        ]
        return {name: metric for name, metric in self.metrics.items() if any(name in each for each in hazy)}

    def extended(self, job: str, scores: ImageScores) -> ImageScores:
        """The job's own `scores`, together with those that were added to it."""
        if not (added := self.scores.get(job)):
            return scores
        return {source: by_metric | added.get(source, {}) for source, by_metric in scores.items()}
