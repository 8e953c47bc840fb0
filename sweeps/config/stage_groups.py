"""Groups the stages that share one optimiser, and resolves each group's optimiser and schedule."""

from collections.abc import Iterator
from contextlib import contextmanager

from data_shards.errors import InputError
from lightning_modules.jobs.schema import StageSettings
from lightning_modules.methods.optimiser_choice import resolve_optimisation
from sweeps.config.model import KEPT_FIELDS, Stage, TrialSection

Group = dict[int, Stage]
"""By their index, a stage that starts an optimiser and the stages that keep it."""


def optimiser_groups(trial: TrialSection) -> list[Group]:
    groups: list[Group] = []
    for index, stage in enumerate(trial.stages or [Stage()]):
        if not stage.keep_optimizer:
            groups.append({})
        elif not groups:
            raise InputError("no stage comes before this one. Remove it.", ("stages", 0, "keep_optimizer"))
        groups[-1][index] = stage
    return groups


def with_optimisers(stages: list[StageSettings], group: Group, trial: TrialSection) -> list[StageSettings]:
    """Complete the `stages` that `group` stands for. A lone stage stands for one per part of the model."""
    (index, first), *keeping = group.items()
    written = {**dict(trial), **first.model_dump(exclude_unset=True)}
    for number, stage in keeping:
        if len({each.part for each in stages}) > 1:
            raise InputError(
                "these stages train several parts of the model, and each has its own optimiser. Give this "
                "stage and the one before it the same `part`.",
                ("stages", number, "keep_optimizer"),
            )
        for field in KEPT_FIELDS:
            if field in stage.model_fields_set and getattr(stage, field) != written[field]:
                raise InputError(
                    f"a stage with `keep_optimizer` cannot change this. Set it in stage {index}.",
                    ("stages", number, field),
                )
    with blaming_stage(first, index):
        stages = _joined(stages) if keeping else stages
        if stages and stages[0].warmup >= (steps := stages[0].scheduled_steps):
            raise InputError(f"it would last all {steps} steps. Shorten it.", ("warmup",))
        return [resolve_optimisation(stage, written["weight_decay"]) for stage in stages]


def _joined(stages: list[StageSettings]) -> list[StageSettings]:
    """Give each stage the first one's optimiser, and its place in their one schedule."""
    joined: list[StageSettings] = []
    for index, stage in enumerate(stages):
        before = joined[-1] if joined else None
        goes_on = before and (before.mixture, before.batch) == (stage.mixture, stage.batch)
        place = {
            "steps_before": sum(each.steps for each in stages[:index]),
            "steps_after": sum(each.steps for each in stages[index + 1 :]),
            # A mixture that changes over its stage starts again.
            "mixed_before": before.mixed_before + before.steps
            if before and goes_on and len(stage.mixture) == 1
            else 0,
        }
        joined.append(
            stage.model_copy(update={field: getattr(stages[0], field) for field in KEPT_FIELDS} | place)
        )
    return joined


@contextmanager
def blaming_stage(stage: Stage, index: int) -> Iterator[None]:
    """Point an error at the stage, if the stage sets the field at fault."""
    try:
        yield
    except InputError as error:
        if error.field and error.field[0] in stage.model_fields_set:
            error.field = ("stages", index, *error.field)
        raise
