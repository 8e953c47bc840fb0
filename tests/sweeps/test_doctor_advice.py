"""What `doctor` makes of its measurements. tests/devices runs it for real."""

import pytest

from sweeps.commands import doctor
from sweeps.config.sweep_file import SweepFile
from sweeps.diagnostics import examination
from sweeps.diagnostics.diagnosis import SpeedOptions, Timing
from sweeps.diagnostics.probe import Result

COMPILED = SpeedOptions(compile=True)


def timing(options, speed, startup=0):
    return Timing(options=options, steps_per_second=speed, startup_seconds=startup)


@pytest.mark.parametrize(("steps", "compiles"), [(1000, False), (20_000, True)])
def test_compiling_is_advised_only_if_a_trial_is_long_enough_to_repay_it(steps, compiles):
    timings = [timing(SpeedOptions(), 100), timing(COMPILED, 200, startup=30)]
    assert examination.fastest(timings, steps).compile == compiles


def test_a_faster_option_with_other_scores_is_not_advised():
    eager, other = Result(psnr=[20, 15], steps_per_second=10), Result(psnr=[20, 14.8], steps_per_second=99)
    timings = [
        examination._timing(SpeedOptions(), [eager], eager),
        examination._timing(COMPILED, [other], eager),
    ]
    assert examination.fastest(timings, 20_000) == SpeedOptions()
    assert not examination._compared("supervised", [other], eager).passed


@pytest.mark.parametrize("trials", [1, 2, 3, 4])
def test_the_advice_is_a_valid_sweep_file_that_puts_that_many_trials_on_a_card(tmp_path, trials):
    sections = doctor._as_sections(SpeedOptions(precision="bfloat16", trials_per_card=trials))
    (tmp_path / "sweep.yaml").write_text(str({"sources": {"a": "a"}, **sections}))
    sweep = SweepFile(tmp_path / "sweep.yaml").sweep
    assert (sweep.trial.precision, int(1 / (sweep.resources.gpus_per_trial or 1))) == ("bfloat16", trials)


def test_an_unusable_gpu_ends_the_checks_with_its_remedy(hazesweep, monkeypatch):
    monkeypatch.setattr(doctor, "gpu_problem", lambda: "the driver is too old. Install the cu126 build.")
    result = hazesweep("doctor")
    assert (result.status, result.out.count("Install the cu126 build.")) == (1, 2)
    assert "fastest settings" not in result.out


@pytest.mark.parametrize(("problem", "expected"), [("", {}), ("it crashed", {"cuda_graph": False})])
def test_the_cuda_graph_is_turned_off_only_if_it_fails(problem, expected):
    graph = timing(SpeedOptions(cuda_graph=True), 100).model_copy(update={"problem": problem})
    settings = doctor._settings([timing(SpeedOptions(), 100), graph], 20_000)
    assert settings["resources"] == {"compile": False} | expected
