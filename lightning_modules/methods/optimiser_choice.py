"""Resolves a stage's `optimizer` and `schedule`, and tries those that are plugins on a few weights."""

import inspect
import io
import math
import pickle
from typing import Any, cast

import torch
from torch import nn

from data_shards.common.plugins.references import is_reference
from data_shards.common.plugins.target import Target
from data_shards.common.registry import Registry
from data_shards.errors import InputError, inside
from lightning_modules.jobs.schema import Optimisation, Options, StageSettings, name_of, options_of
from lightning_modules.methods.factory_plugin import FactoryPlugin
from lightning_modules.methods.optimizers import OPTIMIZERS
from lightning_modules.methods.schedules import SCHEDULES, build_schedule
from lightning_modules.methods.schedules.base import Span
from lightning_modules.methods.schedules.plugin import PluginSchedule
from lightning_modules.methods.stepper import ScheduledOptimizer

TRIED_STEPS = 8
RATES_LOOKED_AT = 1000
TRIAL_FIELDS = ("lr", "weight_decay", "warmup")


def resolve_optimisation(stage: StageSettings, weight_decay: float | None) -> StageSettings:
    """Check the optimiser and the schedule as the user wrote them, and return the stage with them resolved.

    `weight_decay` is None if the user set none, so that a plugin keeps its own default.
    """
    with inside("optimizer"):
        name, options = _written(stage.optimizer)
        plugin = _plugin(OPTIMIZERS, name)
    if plugin and weight_decay is not None:
        options["weight_decay"] = weight_decay
    try:
        optimizer = _resolved(OPTIMIZERS, name, options)
    except InputError as error:
        error.field = error.field if error.field == ("weight_decay",) else ("optimizer", *error.field)
        raise
    with inside("schedule"):
        name, options = _written(stage.schedule)
        if plugin := _plugin(SCHEDULES, name):
            options = cast(type[PluginSchedule], plugin).implied(options, stage) | options
        stage = stage.model_copy(
            update={"optimizer": optimizer, "schedule": _resolved(SCHEDULES, name, options)}
        )
        build_schedule(stage).check(stage.lr, Span.of(stage))
    with torch.random.fork_rng([]):
        if plugin := _plugin(OPTIMIZERS, name_of(stage.optimizer)):
            with inside("optimizer"):
                _try_resuming(stage.model_copy(update={"schedule": "constant"}), plugin.target)
        if plugin := _plugin(SCHEDULES, name):
            with inside("schedule"):
                _try_schedule(stage, plugin.target)
    return stage


def check_whole_schedule(stage: StageSettings) -> None:
    """Step a schedule plugin to its end, so that it cannot fail after hours of training."""
    if not (plugin := _plugin(SCHEDULES, name_of(stage.schedule))):
        return
    last = stage.scheduled_steps - 1
    steps = [*range(0, last, 1 + last // RATES_LOOKED_AT), last]
    with inside("schedule"):
        rates = _rates(stage, steps)
        for step, rate in rates.items():
            if not 0 <= rate < math.inf:
                raise plugin.target.fault(f"gives the rate {rate:g} at step {step:,}. Change its options.")
        if stage.lr in options_of(stage.schedule).values():
            return
        is_used = _rates(stage.model_copy(update={"lr": 2 * stage.lr}), steps) != rates
    if not is_used and stage.lr != Optimisation().lr:
        raise InputError(
            f"{plugin.target.name} takes its rates from its own options, so this changes nothing. Remove it.",
            ("lr",),
        )


def _written(choice: str | Options) -> tuple[str, Options]:
    if not isinstance(choice, str) and not isinstance(choice.get("name"), str):
        raise InputError("this needs a `name` beside its options. Add one.")
    for field in TRIAL_FIELDS:
        if field in options_of(choice):
            raise InputError(f"`{field}` is a field of the trial or the stage. Move it there.", (field,))
    return name_of(choice), options_of(choice)


def _plugin(registry: Registry[Any], name: str) -> type[FactoryPlugin] | None:
    found = registry[name]
    return found if is_reference(name) else None


def _resolved(registry: Registry[Any], name: str, options: Options) -> str | Options:
    """A built-in's defaults are left out, so that an option added later changes no stored id."""
    resolved = registry.resolve(name, options)
    if not is_reference(name):
        registry.build(name, options)
        arguments = inspect.signature(registry[name]).parameters
        resolved = {option: value for option, value in resolved.items() if value != arguments[option].default}
    return {"name": name, **resolved} if resolved else name


def _weights() -> list[nn.Parameter]:
    """A matrix, which every kind of optimiser accepts."""
    return [nn.Parameter(torch.linspace(-1, 1, 16).reshape(4, 4))]


def _rates(stage: Optimisation, steps: list[int]) -> dict[int, float]:
    scheduled, rates = ScheduledOptimizer(stage, _weights()), {}
    for step in steps:
        scheduled.set_rate(step)
        rates[step] = scheduled.optimizer.param_groups[0]["lr"]
    return rates


def _try_schedule(stage: StageSettings, target: Target) -> None:
    steps = list(range(min(TRIED_STEPS, stage.scheduled_steps)))
    stage = stage.model_copy(update={"warmup": 0})
    if _rates(stage, steps) != _rates(stage, steps):
        raise target.fault("gives other rates each time, so a trial could not resume. Seed it.")


def _try_resuming(stage: StageSettings, target: Target) -> None:
    """Refuse an optimiser that takes other steps after its state has been through a checkpoint."""

    def train(weights: list[nn.Parameter], scheduled: ScheduledOptimizer, steps: range) -> None:
        for step in steps:
            torch.manual_seed(step)
            weights[0].grad = torch.randn_like(weights[0])
            with target.blamed("in its step"):
                scheduled.optimizer.step()

    first, second, file = _weights(), _weights(), io.BytesIO()
    undisturbed = ScheduledOptimizer(stage, first)
    train(first, undisturbed, range(TRIED_STEPS))
    second[0].data.copy_(first[0])
    resumed = ScheduledOptimizer(stage, second)
    try:
        torch.save(undisturbed.optimizer.state_dict(), file)
        state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    except (pickle.PickleError, AttributeError, TypeError):
        raise target.fault(
            "has a `state_dict` that cannot be loaded without running code. Keep only tensors and plain "
            "Python values in it."
        ) from None
    with target.blamed("while its state was loaded"):
        resumed.optimizer.load_state_dict(state)
    train(first, undisturbed, range(TRIED_STEPS, 2 * TRIED_STEPS))
    train(second, resumed, range(TRIED_STEPS, 2 * TRIED_STEPS))
    if not torch.allclose(first[0], second[0], rtol=0, atol=0, equal_nan=True):
        raise target.fault(
            "takes other steps after `load_state_dict`, so a trial could not resume. Keep all its state in "
            "`self.state` or its parameter groups."
        )
