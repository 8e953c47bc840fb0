"""Runs each plugin model, loss and metric once, so that its errors appear before any training."""

import itertools
import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

import torch

from data_shards.common.plugins.references import is_reference, plugin_models
from data_shards.common.plugins.target import PluginError
from data_shards.errors import InputError, inside
from lightning_modules.jobs.schema import Options, StageSettings
from lightning_modules.losses.base import Comparison
from lightning_modules.losses.weighted import WeightedLoss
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

Kind = TypeVar("Kind")
Size = tuple[int, int]
Attempt = Callable[[PluginNetwork, Size, torch.device], None]


def check_plugins(
    sweep: Sweep, examples: Sequence[Configuration], sizes: Collection[Size], device: torch.device
) -> None:
    """`sizes` are those of the images that will be scored."""
    settings = [each.settings for each in examples]
    with torch.random.fork_rng([]):
        with inside("trial", "model"):
            models = {json.dumps(each.model): each for each in settings if any(plugin_models(each.model))}
            for each in _distinct(models):
                _try_model(each, sizes, device)
        stages = [stage for each in settings for stage in each.stages if any(map(is_reference, stage.loss))]
        with inside("trial", "loss"):
            for stage in _distinct({json.dumps([stage.loss, stage.crop]): stage for stage in stages}):
                _try_loss(stage.loss, _crop(stage, sizes), device)
        for name in filter(is_reference, sweep.metric_names):
            with inside(*(["objective", "metric"] if name == sweep.objective.metric else ["metrics"])):
                METRICS.build(name)(*torch.rand(2, 3, *min(sizes), device=device))


def _distinct(by_kind: Mapping[str, Kind]) -> Iterable[Kind]:
    return itertools.islice(by_kind.values(), MAX_TRIED)


def _crop(stage: StageSettings, sizes: Collection[Size]) -> Size:
    return min(sizes) if stage.crop == "full" else (stage.crop, stage.crop)


def _try_model(settings: Settings, sizes: Collection[Size], device: torch.device) -> None:
    dehazer = build_model(settings.model).to(device)
    # Try first the sizes that can be halved the fewest times.
    by_remainder = {_small(size): size for size in sorted(sizes, key=lambda s: min(n & -n for n in s))}
    for network in (each for each in dehazer.modules() if isinstance(each, PluginNetwork)):
        if settings.stages and network.parts():
            _at_any_size(_train, network, _crop(settings.stages[0], sizes), device)
        for size in list(by_remainder.values())[:MAX_SIZES]:
            try:
                _at_any_size(_score, network, size, device)
            except PluginError as error:
                raise InputError(f"{error}{_size_hint(network, size, device)}") from None


def _at_any_size(attempt: Attempt, network: PluginNetwork, size: Size, device: torch.device) -> None:
    """Try a small image, and the real size only if that fails, since it can take minutes on a CPU."""
    try:
        attempt(network, _small(size), device)
    except PluginError:
        attempt(network, size, device)


def _small(size: Size) -> Size:
    height, width = (min(side, PERIOD + side % PERIOD) for side in size)
    return height, width


def _train(network: PluginNetwork, size: Size, device: torch.device) -> None:
    output, forward = network.train()(torch.rand(2, 3, *size, device=device)), network.network.forward
    if not output.requires_grad:
        raise network.target.fault("returned an image that no weight affects. Remove any `detach`.", forward)
    with network.target.blamed("in the backward pass", forward):
        output.mean().backward()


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
