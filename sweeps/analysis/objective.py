"""The objective: the single number by which configurations are ranked."""

from collections.abc import Iterable
from statistics import fmean

from lightning_modules.jobs.detection_task import DETECTION, DETECTION_METRICS
from lightning_modules.jobs.schema import ImageScores
from sweeps.config.model import Objective
from sweeps.record.entries import Header
from sweeps.record.record import Record


def sign(header: Header) -> int:
    """1 if a higher objective is better, and otherwise -1."""
    is_higher = is_detected(header) or header.protocol.metrics[header.objective.metric].higher_is_better
    return 1 if is_higher else -1


def is_detected(header: Header) -> bool:
    """Whether the objective is a detection metric, and not an image metric on the sources."""
    return header.objective.metric in DETECTION_METRICS


def pair_metric(header: Header) -> str:
    """The image metric that is shown for each source. It has the same direction as the objective."""
    return "psnr" if is_detected(header) else header.objective.metric


def objective_scenes(header: Header) -> dict[str, list[str]]:
    """The scene of each score in the objective, by source. A group of detection photos is one scene."""
    if is_detected(header) and header.protocol.detection:
        return {DETECTION: [group[0] for group in header.protocol.detection.groups]}
    return {name: header.sources[name].scenes for name in objective_sources(header)}


def training_sources(header: Header) -> list[str]:
    return [name for name, source in header.sources.items() if source.role == "train"]


def needs_no_reference(header: Header) -> bool:
    """Whether the objective's metric looks at the output alone."""
    return not (is_detected(header) or header.protocol.metrics[header.objective.metric].needs_reference)


def validated_sources(header: Header) -> list[str]:
    """The sources whose validation images have a score under `pair_metric`."""
    roles = ("train", "objective") if needs_no_reference(header) else ("train",)
    return [name for name, source in header.sources.items() if source.role in roles]


def objective_sources(header: Header) -> list[str]:
    """The mean and the worst are over the hazy photos alone, if any. Weights may name any source."""
    if is_detected(header):
        return [DETECTION]
    names = validated_sources(header)
    photos = [name for name in names if header.sources[name].role == "objective"]
    return photos if photos and not isinstance(header.objective.across, dict) else names


def source_weights(objective: Objective, sources: Iterable[str]) -> dict[str, float] | None:
    """The objective's non-zero weights, which sum to 1. None for `worst`, where they depend on the scores."""
    if objective.across == "worst":
        return None
    weights = objective.across if isinstance(objective.across, dict) else dict.fromkeys(sources, 1.0)
    return {name: weight / sum(weights.values()) for name, weight in weights.items() if weight}


def objective_value(header: Header, scores: ImageScores) -> float:
    metric, sources = header.objective.metric, objective_sources(header)
    if (weights := source_weights(header.objective, sources)) is None:
        return sign(header) * min(sign(header) * fmean(scores[name][metric]) for name in sources)
    return sum(weight * fmean(scores[name][metric]) for name, weight in weights.items())


def tolerance(header: Header) -> float:
    """The `at_risk` within which an answer counts as decided."""
    metric = header.objective.metric
    if header.objective.tolerance or metric == "psnr":
        return header.objective.tolerance or 0.3
    if is_detected(header) or metric.startswith("ssim"):
        return 0.01
    return 0.02 * abs(objective_value(header, header.hazy))


def row_score(record: Record, number: int) -> float | None:
    """A configuration's objective averaged over the search's seeds, or None until all have finished."""
    if record.status(number) != "finished" or not record.header.is_validated:
        return None
    return fmean(
        objective_value(record.header, outcome.scores) for outcome in record.results(number).values()
    )


def describe_objective(header: Header) -> str:
    across = header.objective.across
    if is_detected(header) and header.protocol.detection:
        how = f"by {header.protocol.detection.detector}"
    elif isinstance(across, dict):
        how = "weighted " + ", ".join(f"{name} {weight:g}" for name, weight in across.items())
    elif (photos := objective_sources(header)) != training_sources(header):
        how = f"on {photos[0]}" if len(photos) == 1 else f"{across} of {', '.join(photos)}"
    else:
        how = {"mean": "mean over sources", "worst": "worst source"}[across]
    return f"validation {header.objective.metric}, {how}"
