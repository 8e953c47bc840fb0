"""The one number that ranks a trial."""

from statistics import fmean

from lightning_modules.jobs.detection_task import DETECTION, DETECTION_METRICS
from lightning_modules.jobs.schema import ImageScores, mean_scores
from sweeps.record.entries import Header
from sweeps.record.record import Record


def sign(header: Header) -> int:
    """Multiplied by a score, this makes higher better."""
    return (
        1 if is_detected(header) or header.protocol.metrics[header.objective.metric].higher_is_better else -1
    )


def is_detected(header: Header) -> bool:
    """Whether a detector's score ranks the rows, and not the sources' pairs."""
    return header.objective.metric in DETECTION_METRICS


def pair_metric(header: Header) -> str:
    """For showing how each source fares. It has the objective's sign."""
    return "psnr" if is_detected(header) else header.objective.metric


def objective_scenes(header: Header) -> dict[str, list[str]]:
    """What the objective is scored on, with the scene of each score. A group of photos counts as one."""
    if is_detected(header) and header.protocol.detection:
        return {DETECTION: [group[0] for group in header.protocol.detection.groups]}
    return {name: header.sources[name].scenes for name in training_sources(header)}


def training_sources(header: Header) -> list[str]:
    return [name for name, source in header.sources.items() if source.role == "train"]


def source_weights(header: Header, scores: ImageScores) -> dict[str, float]:
    """Each source's weight in the objective. Under `worst`, all of it lies on these scores' worst source."""
    objective = header.objective
    sources = [DETECTION] if is_detected(header) else training_sources(header)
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
    """The objective's metric on each source, over the search's seeds. A detector's stands for them all."""
    means = mean_scores(outcome.scores for outcome in record.results(number).values())
    names = [DETECTION] * len(sources) if is_detected(record.header) else sources
    return [means[name][record.header.objective.metric] for name in names]


def describe_objective(header: Header) -> str:
    across = header.objective.across
    if is_detected(header) and header.protocol.detection:
        how = f"by {header.protocol.detection.detector}"
    elif isinstance(across, dict):
        how = "weighted " + ", ".join(f"{name} {weight:g}" for name, weight in across.items())
    else:
        how = {"mean": "mean over sources", "worst": "worst source"}[across]
    return f"validation {header.objective.metric}, {how}"
