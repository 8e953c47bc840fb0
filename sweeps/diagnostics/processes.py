"""Runs an experiment in child processes, so that a crash or hang in it cannot stop `doctor`."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from sweeps.diagnostics.probe import EXPERIMENT_NAME, Experiment, Result, result_path

PROBE = ("-m", "sweeps.diagnostics.probe")
LOG_TAIL_LINES = 12


def run_experiment(experiment: Experiment, scratch: Path, seconds: float) -> dict[str, list[Result]]:
    """Each workload's result in each process. Whatever has not finished within `seconds` is stopped."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    (folder / EXPERIMENT_NAME).write_text(experiment.model_dump_json())
    # Cache the decoded images in the scratch folder, so that they are deleted with it.
    variables = {**os.environ, "HAZESWEEP_SCRATCH": str(scratch)}
    children: list[subprocess.Popen[bytes]] = []
    try:
        for index in range(experiment.processes if seconds > 0 else 0):
            with (folder / f"log-{index}").open("wb") as log:
                command = [sys.executable, "-P", *PROBE, str(folder), str(index)]
                children.append(subprocess.Popen(command, stdout=log, stderr=log, env=variables))
        missing = Result(problem=_wait(children, folder, seconds))
    finally:
        for child in children:
            _kill(child)

    def result(path: Path) -> Result:
        return Result.model_validate_json(path.read_bytes()) if path.exists() else missing

    return {
        name: [result(result_path(folder, index, number)) for index in range(experiment.processes)]
        for number, name in enumerate(experiment.workloads)
    }


def _wait(children: list[subprocess.Popen[bytes]], folder: Path, seconds: float) -> str:
    """Return why a result may be missing, as soon as all have ended or one has failed."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        statuses = [child.poll() for child in children]
        for index, status in enumerate(statuses):
            if status:
                lines = (folder / f"log-{index}").read_text(errors="replace").strip().splitlines()
                return "\n".join([f"its process ended with status {status}:", *lines[-LOG_TAIL_LINES:]])
        if None not in statuses:
            return "its process ended with no result"
        time.sleep(0.05)
    return f"it did not finish in {seconds:.0f} s" if children else "there was no time left to try it"


def _kill(child: subprocess.Popen[bytes]) -> None:
    """Kill the child and its descendants, since torch's compiler starts processes of its own."""
    if child.poll() is None:
        for process in psutil.Process(child.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        child.kill()
        child.wait()
