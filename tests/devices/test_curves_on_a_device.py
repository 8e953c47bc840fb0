"""Curves, optimiser classes and float16 on a second device. The reference is the same job on the CPU."""

import pytest

from lightning_modules.training.job import run_job
from sweeps.diagnostics.workloads import METHOD_TRIALS
from tests.devices.second_device import IS_REAL, watching_steps


def finished(job, runtime):
    outcome = run_job(job, runtime, lambda update: None)
    assert outcome.status == "finished", outcome.message
    return outcome


@pytest.mark.parametrize(
    ("trial", "most_waits", "tolerance"),
    [
        ({"model": "aod_net", "loss": {"l1": 1, "ssim": 1}, "accumulate": 2}, 0, 1e-3),
        ({"model": "aod_net", "precision": "float16", "clip": 0.1}, 0, 0.05),
        ({"model": "aod_net", "precision": "float16", "optimizer": "sgd"}, 1, 0.05),
        ({**METHOD_TRIALS["adversarial"], "precision": "float16", "batch": 1}, 0, 0.2),
    ],
    ids=["two_terms", "float16", "float16_without_a_fused_step", "adversarial_float16"],
)
def test_a_point_at_every_step_has_the_cpus_values_and_adds_no_wait(prepare, trial, most_waits, tolerance):
    [job], runtime = prepare(trial, False, steps=4)
    expected = finished(job, runtime).points[-1]
    [job], runtime = prepare(trial, True, steps=4)
    with watching_steps() as watched:
        points = finished(job, runtime).points
    assert [len(step) for step in watched] == [most_waits] * 2, watched
    assert [point.step for point in points] == [1, 2, 3, 4]
    for name in {*expected.values} - {"steps_per_second"}:
        assert points[-1].values[name] == pytest.approx(
            expected.values[name], rel=max(tolerance, 0.2 * IS_REAL)
        )
