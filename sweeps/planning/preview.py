"""Summarises how a plan uses each source, and draws a contact sheet of augmented crops."""

from collections import Counter
from pathlib import Path

from pydantic import BaseModel

from data_shards.images.contact_sheet import write_contact_sheet
from data_shards.images.decoding import Image
from data_shards.storage.manifest import SPLITS
from data_shards.storage.pairs import decoded_bytes
from lightning_modules.jobs.schema import StageSettings
from lightning_modules.training.batches import open_stream
from sweeps.analysis.objective import source_weights
from sweeps.config.mixtures import mean_shares
from sweeps.planning.plan import Plan

CROPS_ON_SHEET = 24
MAX_POLICIES_ON_SHEET = 12


class SourcePlan(BaseModel):
    role: str
    splits: dict[str, int]
    """The pairs in each split on fold 0. The `masked` training pairs are included."""
    masked: int
    scored: int
    fold_scenes: list[int]
    """The validation scenes of each fold. It has one item unless the source is cross-validated."""
    objective_weight: float | None
    """None where the objective takes the worst source."""
    repeats: tuple[float, float]
    """How often one trial draws each training image: the minimum and maximum over the configurations."""
    shard_bytes: int
    decoded_bytes: int


def source_plans(plan: Plan) -> dict[str, SourcePlan]:
    sweep = plan.file.sweep
    weights = source_weights(sweep.objective, sweep.objective_sources)
    drawn = [sum(map(_crops, example.settings.stages), Counter[str]()) for example in plan.search.examples]
    plans, is_detected = {}, plan.detection is not None and plan.detection.task.is_objective
    for name, source in plan.sources.items():
        repeats = [crops[name] / max(1, len(source.training_pairs)) for crops in drawn]
        varies = any(fold[name].swapped != source.swapped for fold in plan.folds)
        plans[name] = SourcePlan(
            role=source.role,
            splits={split: len(source.manifest.split(split, source.swapped)) for split in SPLITS},
            masked=len(source.masked),
            scored=len(source.scored_pairs),
            fold_scenes=[
                len(set(fold[name].fold_record().scenes)) for fold in plan.folds[: None if varies else 1]
            ],
            objective_weight=None
            if weights is None and name in sweep.objective_sources
            else (weights or {}).get(name, 0) * (not is_detected),
            repeats=(min(repeats), max(repeats)),
            shard_bytes=sum(shard.length for shard in source.manifest.shards),
            decoded_bytes=decoded_bytes([*source.training_pairs, *source.scored_pairs], sweep.resize),
        )
    return plans


def _crops(stage: StageSettings) -> Counter[str]:
    shares = mean_shares(stage.mixture, stage.steps)
    return Counter({name: round(stage.batch * stage.steps * share) for name, share in shares.items()})


def draw_batches(plan: Plan, path: Path) -> bool:
    """Draw crops of each source under each of its policies, as a model gets them. False if none trains."""
    stages = (stage for example in plan.search.examples for stage in example.settings.stages)
    shown = {(name, *policy): stage for stage in stages for name, policy in stage.augment.items()}
    crops: list[tuple[str, Image, Image]] = []
    for (name, *operations), stage in sorted(shown.items(), key=lambda item: item[0])[:MAX_POLICIES_ON_SHEET]:
        count = max(2, CROPS_ON_SHEET // len(shown))
        alone = {"mixture": {0: {name: 1.0}}, "augment": {name: stage.augment[name]}, "batch": count}
        batch = open_stream(stage.model_copy(update=alone), plan.runtime, plan.search.seeds[0])[0]
        caption = f"{name}: {', '.join(operations) or 'no augmentation'}"
        for hazy, clear, (height, width) in zip(batch.hazy, batch.clear, batch.size, strict=True):
            crops.append((caption, hazy[:height, :width], clear[:height, :width]))
    if crops:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_contact_sheet(crops, path)
    return bool(crops)
