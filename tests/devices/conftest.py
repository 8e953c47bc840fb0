import pytest
import torch

from sweeps.diagnostics.workloads import plan_workload, write_pairs
from tests.devices import second_device


@pytest.fixture(scope="session", autouse=True)
def device_is_set_up():
    if second_device.IS_REAL and not torch.cuda.is_available():
        pytest.exit("torch sees no GPU here. `hazesweep doctor` says why.", 1)
    second_device.set_up()


@pytest.fixture(scope="session")
def pairs(tmp_path_factory):
    return write_pairs(tmp_path_factory.mktemp("data") / "pairs", 48)


@pytest.fixture
def prepare(pairs, tmp_path_factory):
    """Returns the jobs of a trial, and a runtime with new checkpoints, on the device or on the CPU."""

    def jobs_and_runtime(trial, on_device, steps=None, **runtime):
        workload = plan_workload(trial, pairs, pairs.parent / "sweep.yaml")
        for job in workload.jobs:
            if steps and job.stage:
                job.last_step = job.stage.steps = steps
        changes = {"checkpoints": tmp_path_factory.mktemp("checkpoints"), "gpu_share": float(on_device)}
        return workload.jobs, workload.runtime.model_copy(update=changes | {"threads": 1} | runtime)

    return jobs_and_runtime
