"""The optimiser, and its learning rate as a pure function of the step."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from lightning_modules.jobs.schema import Optimisation


def learning_rate(settings: Optimisation, step: int) -> float:
    """Return the learning rate of the update that follows `step` earlier ones."""
    if step < settings.warmup:
        return settings.lr * (step + 1) / settings.warmup
    passed = (step - settings.warmup) / (settings.steps - settings.warmup)
    factors = {
        "constant": 1.0,
        "linear": 1 - passed,
        "cosine": (1 + math.cos(math.pi * passed)) / 2,
        "final_quarter": min(1.0, 4 * (1 - step / settings.steps)),
        "final_sixth": min(1.0, 6 * (1 - step / settings.steps)),
    }
    return settings.lr * factors[settings.schedule]


def build_optimizer(
    settings: Optimisation, parameters: Iterable[Tensor], momentum: float = 0.9
) -> torch.optim.Optimizer:
    if settings.optimizer == "sgd":
        return torch.optim.SGD(parameters, settings.lr, momentum=momentum, weight_decay=settings.weight_decay)
    kind = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
    return kind(parameters, settings.lr, (momentum, 0.999), weight_decay=settings.weight_decay, fused=True)
