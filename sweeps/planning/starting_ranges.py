"""Warns if a plugin's starting weights are for another pixel range than the sweep gives it."""

import json
import logging
from collections.abc import Iterable, Mapping

import torch

from lightning_modules.jobs.schema import Options
from lightning_modules.layers.pixel_range import UNIT, PixelRange, range_text
from lightning_modules.networks import NETWORKS
from lightning_modules.networks.building import build_model
from lightning_modules.networks.plugin import PluginNetwork
from lightning_modules.weights.checkpoints import load_weights, read_checkpoint
from sweeps.config.configuration import Configuration
from sweeps.evaluation.range_advice import range_advice
from sweeps.planning.sources import OpenSource

MAX_TRIED = 4

logger = logging.getLogger(__name__)


def warn_of_pixel_ranges(
    examples: Iterable[Configuration], sources: Mapping[str, OpenSource], device: torch.device
) -> None:
    pairs = {each.location: each.training_pairs for each in sources.values() if each.training_pairs}
    starts = {
        (json.dumps(each.settings.model), each.weights): None
        for each in examples
        if each.weights and _takes_ranges(each.settings.model)
    }
    for text, path in list(starts)[:MAX_TRIED]:
        model, checkpoint = json.loads(text), read_checkpoint(path)
        if checkpoint and (trained := _ranges(checkpoint["model"])) != _ranges(model):
            logger.warning(
                "The starting weights %s were trained with %s. Set that too.", path, _yaml(trained)
            )
            continue
        with torch.random.fork_rng([]):
            load_weights(dehazer := build_model(model), path)
            advice = range_advice(dehazer, pairs, device)
        if advice:
            options = _yaml(advice.options())
            logger.warning("The starting weights %s %s give the model %s.", path, advice.finding(), options)


def _takes_ranges(model: Options) -> bool:
    network = NETWORKS[model["name"]]
    return issubclass(network, PluginNetwork) and network.takes_ranges()


def _ranges(model: Options) -> dict[str, PixelRange]:
    return {"input_range": UNIT} | {
        key: model[key] for key in ("input_range", "output_range") if key in model
    }


def _yaml(ranges: Mapping[str, PixelRange]) -> str:
    return " and ".join(f"`{name}: {range_text(pixels)}`" for name, pixels in ranges.items())
