"""The one number that ranks a trial."""

from statistics import fmean

from lightning_modules.settings import ImageScores, mean_scores
from sweeps.record.entries import Header
from sweeps.record.record import Record


def sign(header: Header) -> int:
    """Multiplied by a score, this makes higher better."""
    return 1 if header.protocol.metrics[header.objective.metric].higher_is_better else -1


def training_sources(header: Header) -> list[str]:
    return [name for name, source in header.sources.items() if source.role == "train"]


def source_weights(header: Header, scores: ImageScores) -> dict[str, float]:
    """Each source's weight in the objective. Under `worst`, all of it lies on these scores' worst source."""
    objective = header.objective
    sources = training_sources(header)
    if objective.across == "worst":
        return {min(sources, key=lambda name: sign(header) * fmean(scores[name][objective.metric])): 1.0}
    weights = objective.across if isinstance(objective.across, dict) else dict.fromkeys(sources, 1.0)
    return {name: weight / sum(weights.values()) for name, weight in weights.items() if weight}


def objective_value(header: Header, scores: ImageScores) -> float:
    weights = source_weights(header, scores)
    return sum(weight * fmean(scores[name][header.objective.metric]) for name, weight in weights.items())


def row_score(record: Record, number: int) -> float | None:
    """The mean over the search's seeds, once all have finished."""
    if record.status(number) != "finished":
        return None
    return fmean(
        objective_value(record.header, outcome.scores) for outcome in record.results(number).values()
    )


def source_means(record: Record, number: int, sources: list[str]) -> list[float]:
    """The objective's metric on each source, over the search's seeds."""
    means = mean_scores(outcome.scores for outcome in record.results(number).values())
    return [means[name][record.header.objective.metric] for name in sources]


def describe_objective(header: Header) -> str:
    across = header.objective.across
    if isinstance(across, dict):
        how = "weighted " + ", ".join(f"{name} {weight:g}" for name, weight in across.items())
    else:
        how = {"mean": "mean over sources", "worst": "worst source"}[across]
    return f"validation {header.objective.metric}, {how}"
