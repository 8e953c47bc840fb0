import numpy as np
import pytest

from lightning_modules.jobs.schema import Outcome
from lightning_modules.training import job as training


@pytest.fixture
def landscape(monkeypatch):
    """Replaces training by a known function of the job and its shares, so that decisions can be checked."""

    def install(scores_of, noise=0.0):
        def run_job(job, runtime, *_):
            random = np.random.default_rng(int(job.id, 16))
            means = (
                [0, 0, 0]
                if job.stage is None
                else scores_of(job, np.array([job.stage.mixture[0].get(name, 0) for name in "abc"]))
            )
            images = {
                name: (mean + np.arange(3) + random.normal(0, noise, 3)).tolist()
                for name, mean in zip("abc", means, strict=True)
            }
            scores = {name: {"psnr": each, "ssim": each} for name, each in images.items()}
            return Outcome(status="finished", step=job.last_step, taken=job.steps, scores=scores)

        monkeypatch.setattr(training, "run_job", run_job)

    return install
