"""One optimiser with all that surrounds its step: the schedule, loss scaling and gradient clipping."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from lightning_modules.jobs.schema import LOSS_SCALE, Optimisation, name_of, options_of
from lightning_modules.methods.curves import Curves
from lightning_modules.methods.optimizers import OPTIMIZERS
from lightning_modules.methods.optimizers.base import USUAL_MOMENTUM
from lightning_modules.methods.schedules import build_schedule
from lightning_modules.methods.schedules.base import Span


class ScheduledOptimizer:
    """The optimiser that `settings` name, on `parameters`, with its schedule."""

    def __init__(
        self, settings: Optimisation, parameters: Iterable[Tensor], momentum: float = USUAL_MOMENTUM
    ) -> None:
        factory = OPTIMIZERS.build(name_of(settings.optimizer), options_of(settings.optimizer))
        self.optimizer = factory.build(list(parameters), settings, momentum)
        span = Span.of(settings)
        self._rates = span.warmed(build_schedule(settings).follow(self.optimizer, span))

    def set_rate(self, step: int) -> None:
        """Set the learning rate of the update that follows `step` earlier ones. `step` never goes down."""
        for group, rate in zip(self.optimizer.param_groups, self._rates(step), strict=True):
            group["lr"] = rate

    def resume(self, state: dict[str, Any], steps_done: int) -> None:
        # The schedule first, because catching up may change the groups that `state` restores.
        self.set_rate(max(0, steps_done - 1))
        self.optimizer.load_state_dict(state)


class Stepper(ScheduledOptimizer):
    """Also scales the loss under float16, clips, and logs to `curves` under names that end in `suffix`."""

    def __init__(
        self,
        settings: Optimisation,
        parameters: Iterable[Tensor],
        momentum: float,
        device: torch.device,
        curves: Curves,
        suffix: str = "",
    ) -> None:
        super().__init__(settings, parameters, momentum)
        self._parameters = [each for group in self.optimizer.param_groups for each in group["params"]]
        self._clip, self._device, self._curves, self._suffix = settings.clip, device, curves, suffix
        self._scaler = torch.amp.GradScaler(device.type) if settings.precision == "float16" else None

    def zero_grad(self) -> None:
        self.optimizer.zero_grad()

    def scaled(self, loss: Tensor) -> Tensor:
        """The loss to backpropagate."""
        return self._scaler.scale(loss) if self._scaler else loss

    def step(self) -> None:
        """Step on the accumulated gradients. Under float16, a step whose gradients overflow is skipped."""
        scaler, is_sampled = self._scaler, self._curves.is_sampled
        if scaler:
            scaler.unscale_(self.optimizer)
        norm = nn.utils.clip_grad_norm_(self._parameters, self._clip) if self._clip else None
        if is_sampled:
            self._curves.log_optimizer(self.optimizer, self._suffix, norm)
        if scaler is None:
            self.optimizer.step()
            return
        if is_sampled:
            # `get_scale` would wait for the device.
            self._curves.log(LOSS_SCALE + self._suffix, scaler.scale(torch.ones((), device=self._device)))
        scaler.step(self.optimizer)
        scaler.update()

    def scaler_state(self) -> dict[str, Any]:
        return self._scaler.state_dict() if self._scaler else {}

    def resume_scaler(self, state: Mapping[str, Any]) -> None:
        """Either `state` or this stage may have no scaler, if the two stages differ in precision."""
        if self._scaler and state:
            self._scaler.load_state_dict(dict(state))
