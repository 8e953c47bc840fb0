"""The whole of `doctor`, in its real child processes. Without a real card it is cut down, to save time."""

import json
from pathlib import Path

from sweeps.diagnostics import examination, processes
from tests.devices.second_device import IS_REAL

NETWORK = """
import os, sys, torch

class Network(torch.nn.Conv2d):
    def __init__(self):
        super().__init__(3, 3, 1)

if sys.argv[0].endswith(("probe.py", "probe_on_device.py")):
    torch.compile = lambda *_, **__: os._exit(139)
"""


def test_doctor_checks_and_times_the_device_and_outlives_a_crash(hazesweep, tmp_path, monkeypatch):
    if not IS_REAL:
        monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
        monkeypatch.setattr(processes, "PROBE", ("-m", "tests.devices.probe_on_device"))
        monkeypatch.setattr(examination, "METHOD_TRIALS", {"supervised": {"model": "aod_net"}})
        monkeypatch.setattr(examination, "MAX_TRIALS_PER_CARD", 2)
    (tmp_path / "network.py").write_text(NETWORK)
    sweep = (
        "sources: {absent: nowhere}\ntrial: {crop: 24, batch: 3}\nspace: {model: [network.py:Network, gunet]}"
    )
    (tmp_path / "sweep.yaml").write_text(sweep)
    result = hazesweep("doctor", tmp_path / "sweep.yaml", "--format", "json")
    found = json.loads(result.out)
    assert (result.status, [each for each in found["checks"] if not each["passed"]]) == (0, [])
    assert all("differs from one CPU process's by" in each["detail"] for each in found["checks"][1:])
    assert found["timed"] == "network.py:Network, crop 24, batch 3 per device"
    eager, half, compiled, *shared = found["timings"]
    assert "its process ended with status 139" in compiled["problem"]
    assert [each["options"]["trials_per_card"] for each in shared] == ([2, 3, 4] if IS_REAL else [2])
    for timing in (eager, half, *shared):
        assert timing["problem"] == ""
        assert timing["steps_per_second"] > 0
    assert found["settings"]["resources"]["compile"] is False
