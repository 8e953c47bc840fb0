"""Pretrained networks, by their names in timm."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from data_shards.errors import InputError, first_line

DEFAULT_BACKBONE = "timm/vgg16.tv_in1k"


class WeightSource(NamedTuple):
    """Where pretrained weights come from. Whatever caches a loaded network includes this in its key."""

    pretrained: bool = True
    """False leaves the weights random, for a check that trains nothing."""
    folder: str | None = None
    """The Hugging Face cache, if it is not the usual one."""


WEIGHT_SOURCE = ContextVar("weight_source", default=WeightSource())  # noqa: B039


@contextmanager
def weights_from(source: WeightSource) -> Iterator[None]:
    token = WEIGHT_SOURCE.set(source)
    try:
        yield
    finally:
        WEIGHT_SOURCE.reset(token)


def pretrained(name: str, **options: Any) -> nn.Module:
    """Build the timm model `name` with its published weights, and leave the global RNG unchanged."""
    import timm

    model_name = name.removeprefix("timm/")
    try:
        with torch.random.fork_rng(devices=[]):
            model: nn.Module = timm.create_model(
                model_name,
                pretrained=WEIGHT_SOURCE.get().pretrained,
                pretrained_cfg_overlay=_downloaded(model_name),
                **options,
            )
    except Exception as error:  # timm, the hub client and its transport share no narrower base class.
        raise InputError(
            f"the pretrained backbone '{name}' could not be loaded ({first_line(error)}). "
            "Check its name in timm. Without a network, download it elsewhere and point HF_HOME at that "
            "cache, or name its folder as 'local-dir:/path'.",
            ("backbone",),
        ) from error
    return model


def _downloaded(model_name: str) -> dict[str, str] | None:
    """Point timm at weights that are already cached. It would otherwise contact the hub on every load."""
    import timm
    from huggingface_hub import try_to_load_from_cache

    if not timm.is_model(model_name):
        return None
    repository = getattr(timm.get_pretrained_cfg(model_name), "hf_hub_id", None)
    file = repository and try_to_load_from_cache(repository, "model.safetensors")
    return {"file": file} if isinstance(file, str) else None


class FrozenFeatures:
    """The outputs of a pretrained network's first stages.

    This is not an `nn.Module`, so that `train()`, optimisers, checkpoints and DDP never see it.
    """

    def __init__(self, name: str, stages: int) -> None:
        network: Any = pretrained(name, features_only=True, out_indices=tuple(range(stages)))
        self._network = network.eval().requires_grad_(False).to(memory_format=torch.channels_last)
        settings = self._network.pretrained_cfg
        self._statistics = torch.tensor([settings["mean"], settings["std"]])[..., None, None]
        self.smallest_side: int = max(self._network.feature_info.reduction())
        try:
            self(torch.zeros(1, 3, self.smallest_side, self.smallest_side + 1), normalise=False)
        except (AssertionError, RuntimeError) as error:
            raise InputError(
                f"'{name}' does not take crops of any size ({error}). Choose a VGG or a ResNet.",
                ("backbone",),
            ) from error

    def __call__(self, images: Tensor, normalise: bool) -> list[Tensor]:
        if images.device != self._statistics.device:
            self._network.to(images.device)
            self._statistics = self._statistics.to(images.device)
        if normalise:
            mean, deviation = self._statistics
            images = (images - mean) / deviation
        return list(self._network(images))


def frozen_features(name: str, stages: int) -> FrozenFeatures:
    """The first `stages` of the backbone `name`. All the trials that a worker runs share one copy."""
    return _cached_features(name, stages, WEIGHT_SOURCE.get())


@functools.lru_cache(maxsize=4)
def _cached_features(name: str, stages: int, source: WeightSource) -> FrozenFeatures:
    return FrozenFeatures(name, stages)
