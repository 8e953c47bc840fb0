"""Runs each plugin model, loss, schedule and metric once, so that its errors appear before any training."""

import itertools
import json
import logging
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress

import torch

from data_shards.common.plugins.references import is_reference, plugin_models
from data_shards.common.plugins.target import PluginError
from data_shards.errors import InputError, inside
from lightning_modules.jobs.own_code import OWN_PARTS
from lightning_modules.jobs.schema import Options, StageSettings
from lightning_modules.losses.base import Comparison
from lightning_modules.losses.weighted import WeightedLoss
from lightning_modules.methods.optimiser_choice import check_whole_schedule
from lightning_modules.metrics import METRICS
from lightning_modules.networks.building import build_model
from lightning_modules.networks.plugin import PluginNetwork
from lightning_modules.scoring.sources import evaluating
from sweeps.config.configuration import Configuration, Settings
from sweeps.config.model import Sweep

MAX_TRIED = 24
MAX_SIZES = 4
# A test image keeps each side's remainder modulo this, so it behaves the same under up to six halvings.
PERIOD = 64

logger = logging.getLogger(__name__)

Size = tuple[int, int]


def check_plugins(
    sweep: Sweep, examples: Sequence[Configuration], sizes: Collection[Size], device: torch.device, ranks: int
) -> None:
    """`sizes` are those of the images that will be scored, and `ranks` share each batch."""
    settings = [each.settings for each in examples]
    with torch.random.fork_rng([]):
        with inside("trial", "model"):
            models = {json.dumps(each.model): each for each in settings if any(plugin_models(each.model))}
            validated = min(sizes, key=_halvings) if sweep.train_on == "train" else None
            own = (
                (each.model, stage) for each in settings for stage in each.stages if stage.part in OWN_PARTS
            )
            kinds = {json.dumps([model, bool(stage.epochs)]): (model, stage) for model, stage in own}
            for model, stage in _distinct(kinds):
                _try_own_training(model, stage, validated, device, ranks)
            scales = {json.dumps(each.model): _try_model(each, sizes, device) for each in _distinct(models)}
        _check_side_outputs(settings, scales, sizes)
        stages = [stage for each in settings for stage in each.stages if any(map(is_reference, stage.loss))]
        with inside("trial", "loss"):
            for stage in _distinct({json.dumps([stage.loss, stage.crop]): stage for stage in stages}):
                _try_loss(stage.loss, _crop(stage, sizes), device)
        scheduled = (stage for each in settings for stage in each.stages if not stage.steps_before)
        with inside("trial"):
            for stage in _distinct(
                {repr((each.schedule, each.scheduled_steps, each.lr)): each for each in scheduled}
            ):
                check_whole_schedule(stage)
        for name in filter(is_reference, sweep.metric_names):
            with inside(*(["objective", "metric"] if name == sweep.objective.metric else ["metrics"])):
                METRICS.build(name)(*torch.rand(2, 3, *min(sizes), device=device))


def _distinct[Kind](by_kind: Mapping[str, Kind]) -> Iterable[Kind]:
    return itertools.islice(by_kind.values(), MAX_TRIED)


def _crop(stage: StageSettings, sizes: Collection[Size]) -> Size:
    return min(sizes) if stage.crop == "full" else (stage.crop, stage.crop)


def _try_model(settings: Settings, sizes: Collection[Size], device: torch.device) -> list[float]:
    """Return the scale of each output that the loss supervises besides the result."""
    dehazer, scales = build_model(settings.model).to(device), []
    # Try first the sizes that can be halved the fewest times.
    by_remainder = {_small(size): size for size in sorted(sizes, key=_halvings)}
    for network in (each for each in dehazer.modules() if isinstance(each, PluginNetwork)):
        if settings.stages and network.parts().keys() - OWN_PARTS:
            scales += _at_any_size(_train, network, _crop(settings.stages[0], sizes), device)
        for size in list(by_remainder.values())[:MAX_SIZES]:
            try:
                _at_any_size(_score, network, size, device)
            except PluginError as error:
                raise InputError(f"{error}{_size_hint(network, size, device)}") from None
    return scales


def _halvings(size: Size) -> int:
    return min(side & -side for side in size)


def _try_own_training(
    model: Options, stage: StageSettings, validated: Size | None, device: torch.device, ranks: int
) -> None:
    """Like `_at_any_size`, for a LightningModule with its own training step."""
    # Imported here, so that planning any other sweep does not wait for Lightning to load.
    from lightning_modules.training.own_module.rehearsal import is_refusal, rehearse

    crop, batch = _crop(stage, []), stage.batch // ranks // stage.accumulate
    real = stage.model_copy(update={"batch": batch, "accumulate": 1, "precision": "float32"})
    small = real.model_copy(update={"batch": min(2, batch), "crop": _small(crop)[0]})
    try:
        rehearse(model, small, validated and _small(validated), device)
    except PluginError as error:
        if is_refusal(error):
            raise
        rehearse(model, real, validated, device)


def _check_side_outputs(
    settings: Sequence[Settings], scales: Mapping[str, list[float]], sizes: Collection[Size]
) -> None:
    """Say which outputs are supervised, and refuse any that would be too small for the loss."""
    found = [(each, listed) for each in settings if (listed := scales.get(json.dumps(each.model)))]
    for name, sides in dict.fromkeys((each.model["name"], tuple(listed)) for each, listed in found):
        shares = ", ".join(f"{scale:.0%}" for scale in sides)
        logger.info("The loss also supervises the outputs of %s at %s of the input's side.", name, shares)
    stages = {
        json.dumps([stage.loss, stage.crop, min(listed)]): (stage, min(listed))
        for each, listed in found
        for stage in each.stages
        if stage.loss
    }
    for stage, scale in stages.values():
        if min(_crop(stage, sizes)) * scale < (least := WeightedLoss(stage.loss).smallest_side):
            raise InputError(
                f"this loss needs {least} pixels a side, also in the model's smallest output. Use a crop of "
                f"at least {math.ceil(least / scale)}, or leave that output out with `also_supervise`.",
                ("trial", "crop"),
            )


def _at_any_size[Kind](
    attempt: Callable[[PluginNetwork, Size, torch.device], Kind],
    network: PluginNetwork,
    size: Size,
    device: torch.device,
) -> Kind:
    """Try a small image, and the real size only if that fails, since it can take minutes on a CPU."""
    try:
        return attempt(network, _small(size), device)
    except PluginError:
        return attempt(network, size, device)


def _small(size: Size) -> Size:
    height, width = (min(side, PERIOD + side % PERIOD) for side in size)
    return height, width


def _train(network: PluginNetwork, size: Size, device: torch.device) -> list[float]:
    outputs, forward = (
        network.train().predict(torch.rand(2, 3, *size, device=device)),
        network.network.forward,
    )
    if not outputs.image.requires_grad:
        raise network.target.fault("returned an image that no weight affects. Remove any `detach`.", forward)
    with network.target.blamed("in the backward pass", forward):
        torch.stack([each.mean() for each in (outputs.image, *outputs.smaller)]).sum().backward()
    return [min(each.shape[2] / size[0], each.shape[3] / size[1]) for each in outputs.smaller]


def _score(network: PluginNetwork, size: Size, device: torch.device) -> None:
    with evaluating(network):
        network(torch.rand(1, 3, *size, device=device))


def _size_hint(network: PluginNetwork, size: Size, device: torch.device) -> str:
    for multiple in (2, 4, 8, 16, 32, 64):
        if any(side % multiple for side in size):
            with suppress(PluginError):
                # An odd multiple, so that a network that needs a larger multiple cannot pass.
                _score(network, (2 * PERIOD + multiple, PERIOD + multiple), device)
                return f" Images are scored whole, so add `pad_to: {multiple}` to the model."
    return ""


def _try_loss(terms: Mapping[str, Options], size: Size, device: torch.device) -> None:
    output, clear, hazy = torch.rand(3, 2, 3, *size, device=device)
    own = {name: options for name, options in terms.items() if is_reference(name)}
    WeightedLoss(own).to(device)(Comparison(output.clone().requires_grad_(), clear, hazy))
