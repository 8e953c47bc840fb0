"""Planning and running a trial's jobs in this process, and a bare PyTorch loop to compare them with."""

from dataclasses import dataclass, field

import pytest
import torch

from data_shards.common.plugins.code import using
from data_shards.common.progress import silent
from lightning_modules.jobs.schema import RuntimeConfig
from lightning_modules.networks import NETWORKS
from lightning_modules.training.batches import open_stream
from lightning_modules.training.job import run_job
from lightning_modules.weights.checkpoints import require_checkpoint
from sweeps.config.configuration import Settings
from sweeps.config.sweep_file import SweepFile
from sweeps.planning.plan import make_plan


@dataclass
class Trial:
    settings: Settings
    runtime: RuntimeConfig
    messages: list = field(default_factory=list)
    """Every update and outcome so far."""

    def run(self, rungs=(), allowed_steps=None):
        """Run the jobs, which pause and resume after every `allowed_steps`. Return the last outcome."""
        for job in self.settings.jobs(0, rungs=rungs):
            while (
                outcome := self.attempt(job.model_copy(update={"allowed_steps": allowed_steps}))
            ).status == "paused":
                assert outcome.taken
            assert outcome.status == "finished", outcome.message
        return outcome

    def attempt(self, job, report=None):
        with using(self.runtime.code):
            self.messages.append(run_job(job, self.runtime, report or self.messages.append))
        return self.messages[-1]

    @property
    def weights(self):
        return require_checkpoint(self.runtime.checkpoint(self.settings.key))["weights"]

    def curve(self, name):
        points = (point for message in self.messages for point in message.points)
        return {point.step: point.values[name] for point in points if name in point.values}

    def batches(self):
        """The first stage's hazy and clear batches."""
        stage = self.settings.stages[0]
        stream = open_stream(stage, self.runtime, 0)
        for step in range(stage.steps):
            yield [torch.tensor(side).permute(0, 3, 1, 2) / 255 for side in stream[step][:2]]


@pytest.fixture
def trial(sweep_file, tmp_path_factory):
    def planned(text="", **fields):
        plan = make_plan(SweepFile(sweep_file(text, **{"batch": 2, **fields})), None, silent, single=True)
        changes = {"checkpoints": tmp_path_factory.mktemp("checkpoints"), "threads": 1, "samples": None}
        return Trial(plan.search.examples[0].settings, plan.runtime.model_copy(update=changes))

    return planned


def new_network():
    torch.manual_seed(0)
    return NETWORKS.build("aod_net")


def assert_identical(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
