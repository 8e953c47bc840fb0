"""Where planning gets pretrained weights when the sweep is bound for a cluster."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from cluster.common.profile import KubernetesProfile, Profile
from lightning_modules.detection.detectors import load_detector
from lightning_modules.losses.backbones import frozen_features
from sweeps.config import resolver
from sweeps.submission.request import node_variables


@contextmanager
def fetching_for(profile: Profile) -> Iterator[None]:
    """Planning loads all that the sweep needs. In this block, that puts it where the nodes will look."""
    cache = None if isinstance(profile, KubernetesProfile) else node_variables(profile).get("HF_HUB_CACHE")
    with ExitStack() as stack:
        if cache:
            stack.enter_context(_loading_afresh())
            # The hub's client has read the environment already.
            stack.enter_context(mock.patch("huggingface_hub.constants.HF_HUB_CACHE", cache))
            stack.enter_context(mock.patch.dict(os.environ, TORCH_HOME=node_variables(profile)["TORCH_HOME"]))
        yield


@contextmanager
def fetching_nothing() -> Iterator[None]:
    """Backbones keep their random weights, which is enough to judge a sweep file and not to train."""
    import timm

    create = timm.create_model

    def untrained(name: str, **options: Any) -> Any:
        options["pretrained"] = False
        return create(name, **options)

    with (
        _loading_afresh(),
        mock.patch("timm.create_model", untrained),
        mock.patch("huggingface_hub.constants.HF_HUB_OFFLINE", True),
    ):
        yield


@contextmanager
def _loading_afresh() -> Iterator[None]:
    """Nothing loaded before the block is used in it, and nothing loaded in it is used after."""
    with ExitStack() as stack:
        for cached in (frozen_features, load_detector, resolver._built):
            cached.cache_clear()
            stack.callback(cached.cache_clear)
        yield
