"""Fetches NIQE's statistics of pristine photos into `TORCH_HOME`, from BasicSR (Apache-2.0)."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from data_shards.common.files import file_sha256
from data_shards.errors import InputError, first_line

_FILE = "niqe_pris_params.npz"
MODEL_URL = f"https://raw.githubusercontent.com/XPixelGroup/BasicSR/v1.4.2/basicsr/metrics/{_FILE}"
MODEL_SHA256 = "2a7c182a68c9e7f1b2e2e5ec723279d6f65d912b6fcaf37eb2bf03d7367c4296"


def model_path() -> Path:
    return Path(torch.hub.get_dir(), "checkpoints", _FILE)


def pristine_statistics() -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The mean and the covariance of the 36 features."""
    path = model_path()
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(MODEL_URL, str(path), MODEL_SHA256, progress=False)
        checksum = file_sha256(path)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"NIQE's model could not be fetched ({first_line(error)}). Without a network, download "
            f"{MODEL_URL} elsewhere and save it as {path}. docs/metrics.md names another source."
        ) from error
    if checksum != MODEL_SHA256:
        raise InputError(f"{path} is not NIQE's model. Delete it, and it will be fetched again.")
    with np.load(path) as model:
        return model["mu_pris_param"][0], model["cov_pris_param"]
