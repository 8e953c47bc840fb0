"""Pretrained networks, by their names in timm."""

import functools
from typing import Any

import torch
from torch import Tensor, nn

from data_shards.errors import InputError, first_line

DEFAULT_BACKBONE = "timm/vgg16.tv_in1k"


def pretrained(name: str, **options: Any) -> nn.Module:
    """A timm model with its published weights, never random ones. The global RNG is left as it was."""
    import timm

    model_name = name.removeprefix("timm/")
    try:
        with torch.random.fork_rng(devices=[]):
            model: nn.Module = timm.create_model(
                model_name, pretrained=True, pretrained_cfg_overlay=_downloaded(model_name), **options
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
    """Weights in the hub's cache, which timm would otherwise ask the hub about on every load."""
    import timm
    from huggingface_hub import try_to_load_from_cache

    if not timm.is_model(model_name):
        return None
    repository = getattr(timm.get_pretrained_cfg(model_name), "hf_hub_id", None)
    file = repository and try_to_load_from_cache(repository, "model.safetensors")
    return {"file": file} if isinstance(file, str) else None


class FrozenFeatures:
    """The outputs of a pretrained network's first stages.

    Not a module, so that `train()`, optimisers, checkpoints and DDP never see it.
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


@functools.lru_cache(maxsize=4)
def frozen_features(name: str, stages: int) -> FrozenFeatures:
    """One copy for all the trials that a worker runs."""
    return FrozenFeatures(name, stages)
