"""Decides whether a run is cross-validated, and tells the user."""

import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from data_shards.errors import InputError
from data_shards.storage.manifest import Pair
from data_shards.storage.pairs import read_size
from lightning_modules.metrics import METRICS
from sweeps.common.paths import HEADER_NAME
from sweeps.config.model import Sweep
from sweeps.evaluation.datasets import count_seen
from sweeps.evaluation.detection_set import DetectionSet
from sweeps.evaluation.lookup import run_holding
from sweeps.planning.detection import detected_keys
from sweeps.planning.folds import ENOUGH_SCENES, FoldMaker, Sources, needs_folds
from sweeps.record.record import RecordReader
from sweeps.search.base import Search

logger = logging.getLogger(__name__)


def plan_folds(
    sweep: Sweep,
    out: Path,
    fixed: Sources,
    search: Search,
    weights: Collection[Path],
    detection: DetectionSet | None,
) -> list[Sources]:
    """The sources on each fold, starting with fold 0. A run in `out` keeps the folds that it has."""

    def maker() -> FoldMaker:
        return FoldMaker(fixed, detected_keys(detection, fixed) if detection else {})

    if (out / HEADER_NAME).exists():
        header = RecordReader(out).record.header
        recorded = [header.on_fold(fold).sources for fold in range(1 + len(header.folds))]
        swaps = [{name: source.swapped for name, source in each.items()} for each in recorded]
        checksums = {name: source.checksum for name, source in header.sources.items()}
        # A run with other sources is refused later, with a message that names the difference.
        is_same = checksums == {name: source.manifest.checksum for name, source in fixed.items()}
        return list(map(maker().apply, swaps)) if is_same and (header.folds or header.held_out) else [fixed]
    if sweep.train_on == "all":
        validation = {name: fixed[name].manifest.split("val") for name in sweep.training_sources}
        return [maker().apply({name: [pair.key for pair in pairs] for name, pairs in validation.items()})]
    names = [
        name for name, source in fixed.items() if needs_folds(source) and sweep.sources[name].val is None
    ]
    has_choice = bool(search.space.dimensions) and search.examples[0].origin != "train"
    # A detector's photos are the same on every fold, and so are hazy photos.
    is_on_photos = sweep.objective_sources == sweep.objective_photos or (
        detection and detection.task.is_objective
    )
    if sweep.search.folds == 1 or not has_choice or is_on_photos:
        return [fixed]
    if names and (reason := _why_weights_could_leak(weights, {name: fixed[name] for name in names})):
        if search.uses_fresh_seeds:
            logger.warning("The fixed split is kept, with no cross-validation, because %s.", reason)
        return [fixed]
    side = max(METRICS[name].smallest_side for name in sweep.metric_names)

    def can_score(pair: Pair) -> bool:
        return min(read_size(pair, sweep.resize)) >= side

    folds = maker().deal(names, sweep.search.folds, search.uses_fresh_seeds, can_score) if names else [fixed]
    if sweep.search.folds and len(folds) == 1:
        logger.warning(
            "search.folds has no effect: each source has a validation split that you or the dataset chose, "
            "%d or more validation scenes, or too few scenes to spare.",
            ENOUGH_SCENES,
        )
    return folds


def warn_of_seen_scenes(weights: Collection[Path], sources: Sources) -> None:
    """Warn if starting weights trained on validation scenes, as those of another fold or a final run have."""
    scored = {name: source.scored_pairs for name, source in sources.items() if source.role == "train"}
    for path in weights:
        # If the other run's datasets are gone, nothing is known either way.
        with suppress(InputError):
            if (run := run_holding(path)) and (seen := count_seen(run, run.fold_of(path), scored)):
                told = (
                    "The starting weights %s were trained on %d validation pair(s), so scores are optimistic."
                )
                logger.warning(told, path, seen)


def _why_weights_could_leak(weights: Collection[Path], sources: Sources) -> str | None:
    """Why the starting weights may have seen a scene that some fold would validate on, if they may."""
    candidates = {
        name: [pair for pair in source.manifest.pairs if pair.split != "test"]
        for name, source in sources.items()
    }
    for path in weights:
        if (seen := _count_seen_by(path, candidates)) != 0:
            verb = "may have been" if seen is None else "were"
            return f"the starting weights {path} {verb} trained on scenes that a fold would hold out"
    return None


def _count_seen_by(weights: Path, pairs: Mapping[str, Sequence[Pair]]) -> int | None:
    """How many of the pairs these weights trained on. None unless a run folder has their whole history."""
    run = run_holding(weights)
    if not run or not (trials := run.trials_by_job.get(weights.resolve().stem)):
        return None
    configuration = run.configurations[trials[0].number].configuration
    if configuration.is_external or configuration.weights:
        return None
    with suppress(InputError):
        return count_seen(run, trials[0].fold, pairs)
    return None
