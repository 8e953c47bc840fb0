"""Pretrained detectors by name, from Hugging Face or torchvision. No code that comes with one is run."""

import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from data_shards.common.extras import require_extra
from data_shards.common.files import file_sha256
from data_shards.detection.photos import Box
from data_shards.errors import InputError, first_line
from data_shards.images.decoding import Image

EXTRA_PACKAGES = ("pycocotools", "transformers")
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


class Detector:
    network: Any
    labels: dict[int, str]
    weights: str
    """Identifies the detector's weights."""

    def __call__(self, image: Image) -> list[Box]:
        """Return every detected box, at any confidence. The detector does its own resizing."""
        device = next(self.network.parameters()).device
        with torch.no_grad():
            found = self._find(torch.tensor(image, device=device).permute(2, 0, 1))
        corners = found["boxes"].clamp(min=0).minimum(found["boxes"].new_tensor(image.shape[1::-1] * 2))
        rows = zip(corners.tolist(), found["labels"].tolist(), found["scores"].tolist(), strict=True)
        return [
            Box(self.labels.get(label, ""), left, top, right - left, bottom - top, confidence=score)
            for (left, top, right, bottom), label, score in rows
        ]

    @contextmanager
    def on(self, device: torch.device) -> Iterator[None]:
        """Move the detector to `device` for the block, and free that memory for training afterwards."""
        try:
            self.network.to(device)
            yield
        finally:
            self.network.cpu()

    def _find(self, image: Tensor) -> dict[str, Tensor]:
        raise NotImplementedError


class _HuggingFace(Detector):
    def __init__(self, name: str) -> None:
        import transformers

        transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
        weights = _weights_file(name)
        safely: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
        self.network, report = transformers.AutoModelForObjectDetection.from_pretrained(
            weights.parent, weights_only=True, dtype=torch.float32, output_loading_info=True, **safely
        )
        if report["missing_keys"]:
            raise ValueError(f"its weights lack {min(report['missing_keys'])}")
        processors: Any = transformers.AutoImageProcessor
        self._processor = processors.from_pretrained(weights.parent, **safely)
        self.labels = self.network.config.id2label
        self.weights = file_sha256(weights)[:12]

    def _find(self, image: Tensor) -> dict[str, Tensor]:
        inputs = self._processor(images=image, input_data_format="channels_first", return_tensors="pt")
        found: list[dict[str, Tensor]] = self._processor.post_process_object_detection(
            self.network(**inputs.to(image.device)), threshold=0, target_sizes=[image.shape[1:]]
        )
        return found[0]


class _Torchvision(Detector):
    def __init__(self, name: str) -> None:
        from torchvision import models

        weights = models.get_model_weights(name).DEFAULT
        with redirect_stdout(sys.stderr):  # torch.hub announces a download on standard output.
            self.network = models.get_model(name, weights=weights, progress=False)
        self.labels = dict(enumerate(weights.meta["categories"]))
        self.weights = weights.name

    def _find(self, image: Tensor) -> dict[str, Tensor]:
        found: dict[str, Tensor] = self.network([image / 255])[0]
        return found


@functools.lru_cache(maxsize=1)
def load_detector(name: str) -> Detector:
    """Load the detector `name` once per worker, without changing the global random state."""
    from torchvision import models

    require_extra("detection", "a detector", *EXTRA_PACKAGES)
    built_in = models.list_models(models.detection)
    if name not in built_in and "/" not in name and not Path(name).is_dir():
        raise InputError(
            f"unknown detector '{name}'. Give a Hugging Face name like facebook/detr-resnet-50, a folder "
            f"that holds such a model, or one of torchvision's: {', '.join(built_in)}.",
            ("detector",),
        )
    try:
        with torch.random.fork_rng(devices=[]):
            detector = _Torchvision(name) if name in built_in else _HuggingFace(name)
    except Exception as error:  # The libraries and their transports share no narrower base class.
        cause = first_line(error)
        if "trust_remote_code" in str(error):
            cause = "it needs code of its own, which is never run"
        raise InputError(
            f"the detector '{name}' could not be loaded ({cause}). Check its name. Without a network, "
            f"fetch it elsewhere and point {'TORCH_HOME' if name in built_in else 'HF_HOME'} at that cache.",
            ("detector",),
        ) from error
    detector.network.eval().requires_grad_(False)
    return detector


def _weights_file(name: str) -> Path:
    """Return the path of the weights, with the config files beside it. Only uncached files are fetched."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    def fetch(file: str) -> Path:
        if Path(name).is_dir():
            return Path(name, file)
        cached = try_to_load_from_cache(name, file)
        if cached is not None:  # The cache also remembers which files the repository lacks.
            return Path(cached if isinstance(cached, str) else "")
        try:
            return Path(hf_hub_download(name, file))
        except RemoteEntryNotFoundError:
            return Path()

    for file in ("config.json", "preprocessor_config.json"):
        if not fetch(file).is_file():
            raise FileNotFoundError(f"it has no {file}")
    for file in _WEIGHT_FILES:
        if (path := fetch(file)).is_file():
            return path
    raise FileNotFoundError(f"it has no {' or '.join(_WEIGHT_FILES)}")
