"""Runs a schedule plugin: a scheduler class, or a function that takes the optimiser and returns one.

A scheduler's state is never saved. A job that resumes builds it anew and steps it up to the checkpoint, which
is exact also for one that has no `state_dict`, or that holds functions which a checkpoint must not load.
"""

import inspect
import warnings
from collections.abc import Mapping
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from data_shards.common.plugins.adapter import described
from data_shards.common.plugins.target import Target
from lightning_modules.jobs.schema import Optimisation, Options
from lightning_modules.methods.factory_plugin import FactoryPlugin
from lightning_modules.methods.schedules import SCHEDULES
from lightning_modules.methods.schedules.base import Rates, Schedule, Span

LENGTH_ARGUMENTS = ("T_max", "t_initial", "total_steps")


@SCHEDULES.adapts_plugins
class PluginSchedule(FactoryPlugin, Schedule):
    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options

    @classmethod
    def implied(cls, options: Options, settings: Optimisation) -> Options:
        """The arguments that follow from `steps` and `lr`, where the class has no default for them."""
        length = {} if "epochs" in options else dict.fromkeys(LENGTH_ARGUMENTS, settings.scheduled_steps)
        arguments = cls.arguments.parameters
        return {
            name: value
            for name, value in {**length, "max_lr": settings.lr}.items()
            if name in arguments and (cls.is_required(arguments[name]) or arguments[name].default is None)
        }

    def follow(self, optimizer: Optimizer, span: Span) -> Rates:
        scheduler, fault = self.call(optimizer, self._options), self.target.fault
        if not callable(getattr(scheduler, "step", None)):
            raise fault(f"gave {described(scheduler)}. Name a scheduler class, or a function for one.")
        if any(isinstance(each, ReduceLROnPlateau) for each in (scheduler, *vars(scheduler).values())):
            raise fault("needs a metric, and hazesweep gives a scheduler none. Use `multistep` or `cosine`.")
        arguments = inspect.signature(scheduler.step).parameters.values()
        needed = [each.name for each in arguments if self.is_required(each)]
        if needed and not _takes_the_step(scheduler):
            raise fault(f"needs `{needed[0]}` at each step, which hazesweep cannot give it. Add a default.")
        return _Follower(scheduler, optimizer, self.target).rates


def _takes_the_step(scheduler: object) -> bool:
    """timm's schedulers are told the step, where torch's count it."""
    return hasattr(scheduler, "step_update")


class _Follower:
    def __init__(self, scheduler: Any, optimizer: Optimizer, target: Target) -> None:
        self._scheduler, self._optimizer, self._target = scheduler, optimizer, target
        self._step = 0
        self._rates = [group["lr"] for group in optimizer.param_groups]

    def rates(self, step: int) -> list[float]:
        groups = self._optimizer.param_groups
        # Many schedulers compute a rate from the one before, which the warm-up has overwritten.
        for group, rate in zip(groups, self._rates, strict=True):
            group["lr"] = rate
        with self._target.blamed(f"by step {step:,}"):
            if self._step == 0 < step:
                with warnings.catch_warnings():
                    # torch warns if the optimiser has taken no step yet, as on resuming.
                    warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step")
                    self._advance()
            while self._step < step:
                self._advance()
        # A checkpoint holds the rates, and a NumPy number in it would not load.
        self._rates = [float(group["lr"]) for group in groups]
        return self._rates

    def _advance(self) -> None:
        self._step += 1
        if _takes_the_step(self._scheduler):
            # Only one of the two acts, as `t_in_epochs` says. Either way, the unit is a step.
            self._scheduler.step(self._step)
            self._scheduler.step_update(self._step)
        else:
            self._scheduler.step()
