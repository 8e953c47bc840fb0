"""Recognises a plugin that is a LightningModule with training code of its own. This imports no Lightning."""

import sys
from types import ModuleType

from torch import nn

from lightning_modules.dehazer import Part
from lightning_modules.jobs.own_code import OWN_RECIPE, OWN_STEP

# The two packages hold the same code, but each one's Trainer accepts only its own classes.
PACKAGES = ("pytorch_lightning", "lightning.pytorch")


def lightning_of(module: nn.Module) -> ModuleType | None:
    """The package whose LightningModule `module` is, if it is one."""
    imported = filter(None, map(sys.modules.get, PACKAGES))
    return next((each for each in imported if isinstance(module, each.LightningModule)), None)


def defines(module: nn.Module, hook: str) -> bool:
    """Whether a LightningModule overrides `hook`. As in Lightning, setting a hook to None removes it."""
    lightning, own = lightning_of(module), getattr(module, hook, None)
    if lightning is None or own is None:
        return False
    return getattr(own, "__func__", own) is not getattr(lightning.LightningModule, hook, None)


def own_parts(plugin: nn.Module, module: nn.Module) -> dict[str, Part]:
    """The one part of a `plugin` whose `module` has its own `training_step`, and otherwise none."""
    if not defines(module, "training_step"):
        return {}
    name = OWN_RECIPE if defines(module, "configure_optimizers") else OWN_STEP
    return {name: Part(name, plugin, takes_loss=False)}
