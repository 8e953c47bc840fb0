"""What hazesweep cannot honour in a user's LightningModule, as far as that shows without training it."""

import inspect
from collections.abc import Iterator
from types import CodeType
from typing import Any

from lightning_modules.networks.lightning_module import defines, lightning_of
from lightning_modules.networks.plugin import PluginNetwork

OLDEST_LIGHTNING = (2, 6)
_LOADERS = ("train_dataloader", "val_dataloader", "test_dataloader", "predict_dataloader")
_LATE_BUILDERS = ("configure_model", "configure_sharded_model")
_OF_LIGHTNING_1 = (
    *(f"{loop}_{end}_end" for loop in ("training", "validation", "test") for end in ("step", "epoch")),
    *(f"on_{loop}_{end}" for loop in ("epoch", "batch", "pretrain_routine") for end in ("start", "end")),
)
_ABOUT_EPOCHS = (
    *("current_epoch", "max_epochs", "is_last_batch"),
    *("on_train_epoch_start", "on_train_epoch_end", "finetune_function"),
)
_CALLBACKS = {
    "Checkpoint": "hazesweep writes the checkpoints",
    "EarlyStopping": "trials are compared at equal steps, and `search.early_stopping` prunes them",
    "Timer": "trials are compared at equal steps",
    "BatchSizeFinder": "the sweep file sets `batch`",
    "GradientAccumulationScheduler": "the sweep file sets `accumulate`",
    "LearningRateFinder": "it would train before the trial does. Sweep the rate instead",
    "StochasticWeightAveraging": "it changes the number of epochs. Use `WeightAveraging`",
    "BasePredictionWriter": "hazesweep never calls `Trainer.predict`",
    "DeviceStatsMonitor": "it would log nothing here",
    "ThroughputMonitor": "it would log nothing here, and every trial's speed is recorded",
}


def refuse_unused_code(plugin: PluginNetwork) -> None:
    """Raise a `PluginError` that names every hook of the plugin's LightningModule that would never run."""
    module: Any = plugin.network
    if (lightning := lightning_of(module)) is None:
        return
    found = [(hooks, why) for names, why in _unused(module, lightning) if (hooks := _defined(module, names))]
    if found:
        listed = " ".join(f"{', '.join(f'`{hook}`' for hook in hooks)}: {why}." for hooks, why in found)
        first = found[0][0][0]
        raise plugin.target.fault(
            f"has code that hazesweep would never run. {listed} Remove each, or turn it off in a subclass "
            f"with a line such as `{first} = None`.",
            getattr(module, first),
        )
    if not defines(module, "training_step"):
        return
    if not defines(module, "forward"):
        raise plugin.target.fault("has no `forward`. Add one from hazy to clear images, which is scored.")
    if "dataloader_iter" in inspect.signature(step := module.training_step).parameters:
        raise plugin.target.fault("takes `dataloader_iter`, but a step is one batch. Take `batch`.", step)
    if tuple(map(int, lightning.__version__.split(".")[:2])) < OLDEST_LIGHTNING:
        raise plugin.target.fault(
            f"uses {lightning.__name__} {lightning.__version__}, which does not resume exactly. Upgrade it "
            "to 2.6 or later, or import `pytorch_lightning`."
        )


def _defined(module: Any, hooks: list[str]) -> list[str]:
    return [hook for hook in hooks if defines(module, hook)]


def _unused(module: Any, lightning: Any) -> Iterator[tuple[list[str], str]]:
    """Hooks that would not run for this module, each with the reason."""
    hooks = [name for name in dir(lightning.LightningModule) if name.startswith("on_")]
    hooks.remove("on_gpu")
    if not defines(module, "training_step"):
        steps = [f"{loop}_step" for loop in ("validation", "test", "predict", "optimizer", "lr_scheduler")]
        others = ["configure_optimizers", "configure_callbacks", "configure_gradient_clipping", "backward"]
        data = ["setup", "teardown", "prepare_data", "transfer_batch_to_device", "optimizer_zero_grad"]
        everything = [*others, *steps, *data, *hooks, *_LOADERS, *_LATE_BUILDERS, *_OF_LIGHTNING_1]
        yield everything, "without a `training_step`, it is trained as a plain network"
        return
    yield list(_LOADERS), "the data comes from the sweep file's `sources`"
    scoring = [hook for hook in hooks if hook.startswith(("on_test", "on_predict"))]
    yield ["test_step", "predict_step", *scoring], "tests and predictions call `forward`"
    if not defines(module, "validation_step"):
        yield [hook for hook in hooks if hook.startswith("on_validation")], "there is no `validation_step`"
    yield list(_LATE_BUILDERS), "`evaluate` and `export` call only the constructor, so build the layers there"
    yield list(_OF_LIGHTNING_1), "Lightning 2 has no such hook"


def refuse_callbacks(plugin: PluginNetwork, callbacks: list[Any], lightning: Any) -> None:
    for callback in callbacks:
        for name, why in _CALLBACKS.items():
            if isinstance(callback, getattr(lightning.callbacks, name)):
                raise plugin.target.fault(
                    f"returns {type(callback).__name__} from `configure_callbacks`, but {why}. Remove it.",
                    plugin.network.configure_callbacks,
                )


def scheduler_by_epoch(trainer: Any) -> str | None:
    """Words that name a scheduler which Lightning steps once an epoch, if there is one."""
    for config in trainer.lr_scheduler_configs:
        if trainer.lightning_module.automatic_optimization and config.interval == "epoch":
            return f'steps its {type(config.scheduler).__name__} once an epoch (not `"interval": "step"`)'
    return None


def code_about_epochs(trainer: Any) -> str | None:
    """Words that name where the module's own code depends on epochs, if it does."""
    module = trainer.lightning_module
    for each in (module, *trainer.callbacks):
        if found := sorted(set(_ABOUT_EPOCHS).intersection(_names_in_own_code(type(each)))):
            return f"uses `{found[0]}`" + ("" if each is module else f" in {type(each).__name__}")
    return None


def _names_in_own_code(kind: type) -> Iterator[str]:
    """The methods of a class, and the attributes that they read, leaving out the libraries' base classes."""
    for base in kind.__mro__:
        if base.__module__.partition(".")[0] not in ("torch", "pytorch_lightning", "lightning"):
            for name, member in vars(base).items():
                function = inspect.unwrap(getattr(member, "fget", member))
                if code := getattr(function, "__code__", None):
                    yield name
                    yield from _names_in(code)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)
