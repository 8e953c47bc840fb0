"""A user's LightningModule on a second device. The reference is the same job on the CPU."""

from pathlib import Path

import pytest

from data_shards.common.plugins.code import using
from tests.devices.second_device import TOLERANCE_DB, watching_steps
from tests.devices.test_training_on_a_device import psnr, train

SOURCE = Path(__file__).parents[1] / "sweeps" / "own_modules.py"
USES_ITS_DEVICE = """

class OnDevice(Gan):
    def forward(self, hazy):
        return self.net(hazy + torch.zeros(3, 1, 1, device=self.device))
"""


def test_it_scores_as_on_the_cpu_never_waits_and_continues_on_the_cpu(prepare, pairs):
    (pairs.parent / "lit.py").write_text(SOURCE.read_text() + USES_ITS_DEVICE)
    trial = {"model": "lit.py:OnDevice"}
    jobs, runtime = prepare(trial, False, 8)
    with using(runtime.code):
        expected = train(jobs, runtime)
        with watching_steps() as watched:
            found = train(*prepare(trial, True, 8))
        [job], runtime = prepare(trial, True, 8)
        train([job.model_copy(update={"allowed_steps": 3})], runtime, "paused")
        continued = train([job], runtime.model_copy(update={"gpu_share": 0.0}))
    assert watched
    assert {wait for step in watched for wait in step} == set()
    assert psnr(found) == pytest.approx(psnr(expected), abs=TOLERANCE_DB)
    assert psnr(continued) == pytest.approx(psnr(expected), abs=TOLERANCE_DB)
