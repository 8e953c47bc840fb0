import math
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import torch

from data_shards.common.progress import Progress, silent
from data_shards.errors import InputError
from lightning_modules.hardware import devices
from lightning_modules.hardware.gpu_check import gpu_problem
from lightning_modules.jobs.schema import Options
from sweeps.common.paths import PathLike
from sweeps.config.model import TrialSection
from sweeps.config.sweep_file import SweepFile
from sweeps.diagnostics.diagnosis import Check, Diagnosis, SpeedOptions, Timing
from sweeps.diagnostics.examination import Examination, fastest
from sweeps.diagnostics.workloads import timed_trial

# The default model takes a CPU ten seconds a step.
TRIAL_WITHOUT_GPU = {"model": "aod_net", "crop": 64, "batch": 2}


def doctor(
    sweep: PathLike | None = None, overrides: Sequence[str] = (), progress: Progress = silent
) -> Diagnosis:
    """Test this machine's GPUs on every training method, and time the speed options, in under five minutes.

    It needs no data and no Ray. `sweep` is a sweep file whose model, crop, batch and loss are timed in place
    of the defaults, and `overrides` change that file as `--set` does.
    """
    if sweep is None and overrides:
        raise InputError("--set changes a sweep file. Name one, as in `hazesweep doctor sweep.yaml`.")
    file, problem = None if sweep is None else SweepFile(sweep, overrides), gpu_problem()
    cards = 0 if problem else torch.get_device_module(devices.GPU).device_count()
    default = TrialSection().model_dump(include=set(TRIAL_WITHOUT_GPU)) if cards else TRIAL_WITHOUT_GPU
    trial, steps = (timed_trial(file), file.sweep.trial.steps) if file else (default, TrialSection().steps)
    found = f"A kernel ran on each of {cards} GPU(s)." if cards else "There is no GPU, so the CPU is used."
    checks = [Check(name="GPU and driver", passed=problem is None, detail=problem or found)]
    timings: list[Timing] = []
    if problem is None:
        with tempfile.TemporaryDirectory(prefix="hazesweep-doctor-") as scratch:
            examination = Examination(cards, Path(scratch), progress)
            timed = examination.plan_timed(trial, file.path if file else Path(scratch, "doctor.yaml"))
            checks += examination.check_training()
            timings = examination.time_options(timed, steps, not file or file.sweep.resources.workers == 1)
    return Diagnosis(
        passed=all(check.passed for check in checks),
        checks=checks,
        timed=_describe(trial),
        timings=timings,
        settings=_settings(timings, steps),
        machine=_machine(),
    )


def _describe(trial: Options) -> str:
    name = trial["model"] if isinstance(trial["model"], str) else trial["model"]["name"]
    return f"{name}, crop {trial['crop']}, batch {trial['batch']} per device"


def _settings(timings: list[Timing], steps: int) -> Options:
    if not timings or timings[0].problem:
        return {}
    sections = _as_sections(fastest(timings, steps))
    graphs = [timing for timing in timings if timing.options.cuda_graph]
    if graphs and graphs[0].problem:
        sections["resources"]["cuda_graph"] = False
    return sections


def _as_sections(options: SpeedOptions) -> Options:
    resources: Options = {"compile": options.compile}
    if options.trials_per_card > 1:
        resources["gpus_per_trial"] = math.floor(100 / options.trials_per_card) / 100
    return {"trial": {"precision": options.precision}, "resources": resources}


def _machine() -> dict[str, str]:
    facts = {
        "hazesweep": version("hazesweep"),
        "system": platform.platform(),
        "python": platform.python_version(),
        "torch": f"{torch.__version__}, CUDA {torch.version.cuda}",
        "pytorch-lightning": version("pytorch-lightning"),
        "C compiler": "found" if shutil.which("cc") else "not found",
    }
    if shutil.which("nvidia-smi"):
        fields = "name,memory.total,compute_cap,driver_version"
        query = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
        with suppress(subprocess.TimeoutExpired):  # It hangs when the driver does.
            listed = subprocess.run(query, capture_output=True, text=True, timeout=10).stdout.splitlines()
            facts |= {f"GPU {index} (memory, capability, driver)": line for index, line in enumerate(listed)}
    return facts
