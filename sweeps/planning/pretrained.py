"""Where planning gets pretrained weights, so that no trial has to download them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from huggingface_hub import constants

from cluster.common.environment import environment, module_setting
from cluster.kubernetes.profile import KubernetesProfile
from cluster.profiles import Profile
from data_shards.common.plugins.references import is_reference
from data_shards.errors import inside
from lightning_modules.detection.detectors import load_detector
from lightning_modules.layers.backbones import WeightSource, weights_from
from lightning_modules.metrics import METRICS
from sweeps.config.model import Sweep
from sweeps.submission.request import node_variables


def fetch_metric_weights(sweep: Sweep) -> None:
    """Build each metric once, which fetches its weights. The plugin check builds the user's own."""
    for name in sweep.metric_names:
        if not is_reference(name):
            with inside(*(["objective", "metric"] if name == sweep.objective.metric else ["metrics"])):
                METRICS.build(name)


@contextmanager
def fetching_for(profile: Profile) -> Iterator[None]:
    """Within this block, download weights to the shared storage that the profile's nodes will read."""
    if isinstance(profile, KubernetesProfile) or not profile.storage:
        yield
        return
    variables = node_variables(profile)
    load_detector.cache_clear()  # A detector that is already in memory would not be downloaded again.
    with (
        weights_from(WeightSource(folder=variables["HF_HUB_CACHE"])),
        # The hub's setting, rather than an argument, so that it also covers what plugins download.
        module_setting(constants, "HF_HUB_CACHE", variables["HF_HUB_CACHE"]),
        environment({"TORCH_HOME": variables["TORCH_HOME"]}),
    ):
        yield


def fetching_nothing() -> AbstractContextManager[None]:
    """Within this block, backbones keep their random weights, which is enough to validate a sweep file."""
    return weights_from(WeightSource(pretrained=False))


def hub_offline() -> AbstractContextManager[None]:
    """Within this block, nothing contacts Hugging Face, not even a plugin."""
    return module_setting(constants, "HF_HUB_OFFLINE", True)
