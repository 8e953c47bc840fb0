"""A grid that is killed at seeded random moments, beside one that is left alone.

    python -m benchmarks.kills --kills 20 [--ranks 2]

The victim is a worker, the driver, or every process at once, and sometimes the driver gets a warning signal.
Prints one line of JSON.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.throughput import tiny_sweep
from sweeps.analysis.leaderboard import rank
from sweeps.record.entries import Ended, Started
from sweeps.record.record import RecordReader, read_record
from sweeps.record.writer import live_steps
from sweeps.scheduling.pausing import EXIT_STATUS

VICTIMS = ("worker", "driver", "worker", "everything", "worker", "warning", "any of Ray's actors")
# As `ps` shows them: Tune's worker, a rank, and the two that look after the ranks.
ACTORS = ("ray::ResourceTrainable", "ray::RayTrainWorker", "ray::TrainController", "ray::_Mailbox")
PATIENCE_SECONDS = 900


class Sweep:
    def __init__(self, folder: Path, out: str, ranks: int) -> None:
        self.folder, self.out, self.ranks = folder, folder / out, ranks
        self.rates = 6

    def start(self) -> None:
        path = tiny_sweep(
            self.folder,
            # With batch norm, a moving average and two stages, there is much to restore.
            trial={
                "model": {"name": "antn", "width": 8, "repeats": 1, "grid": "1x1"},
                "ema": 0.9,
                "stages": [{"steps": 60, "lr": 1e-3}, {"steps": 150}],
            },
            space={"lr": [(number + 1) * 1e-4 for number in range(self.rates)]},
            resources={"gpus_per_trial": 0, "workers_per_trial": self.ranks, "checkpoint_seconds": 0.3},
        )
        with (self.folder / "errors").open("w") as errors:
            self.driver = psutil.Popen(
                [sys.executable, "-m", "sweeps", "run", path, "--out", self.out],
                stdout=subprocess.DEVNULL,
                stderr=errors,
                # A killed driver cannot remove its scratch folder.
                env=os.environ | {"TMPDIR": str(self.folder), "OMP_NUM_THREADS": "1"},
            )

    def expect(self, status: int) -> None:
        assert self.driver.wait(PATIENCE_SECONDS) == status, (self.folder / "errors").read_text()

    def wait_for_training(self) -> None:
        """Until a job reports steps. A grid that ends first is continued with more points."""
        deadline, before = time.monotonic() + PATIENCE_SECONDS, {}
        while True:
            assert time.monotonic() < deadline, (self.folder / "errors").read_text()
            if self.driver.poll() is not None:
                self.expect(0)
                self.rates += 4
                self.start()
            now = live_steps(self.out) or {}
            if any(step > before.get(job, step) for job, step in now.items()):
                return
            before = now
            time.sleep(0.05)

    def kill(self, victim: str, chance: random.Random) -> bool:
        """False if the victim had already ended."""
        family = self.driver.children(recursive=True) if self.driver.poll() is None else []
        names = ACTORS if victim == "any of Ray's actors" else ACTORS[self.ranks > 1]
        workers = [each for each in family if _title(each).startswith(names)]
        if not workers:
            return False
        if victim in ("worker", "any of Ray's actors"):
            _kill([chance.choice(workers)])
            return True
        if victim == "warning":
            self.driver.send_signal(chance.choice([signal.SIGTERM, signal.SIGUSR1]))
            if self.driver.wait(PATIENCE_SECONDS):  # It may just have finished.
                self.expect(EXIT_STATUS)
        else:
            _kill([self.driver, *family] if victim == "everything" else [self.driver])
            self.driver.wait()
        self.start()
        return True

    def finish(self) -> dict[str, dict]:
        self.expect(0)
        # A job whose worker was killed too often in one launch has failed, until the next.
        if any(row.status != "finished" for row in rank(read_record(self.out)).rows):
            self.start()
            self.expect(0)
        outcomes = read_record(self.out).outcomes.items()
        return {job: each.model_dump(include={"status", "scores", "delivered"}) for job, each in outcomes}


def _title(process: psutil.Process) -> str:
    with suppress(psutil.NoSuchProcess):
        return " ".join(process.cmdline())
    return ""


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _repeats(out: Path) -> int:
    """How often a job that had finished was started again."""
    finished, repeats = set(), 0
    for entry in RecordReader(out).catch_up():
        if isinstance(entry, Ended) and entry.outcome.status == "finished":
            finished.add(entry.job)
        repeats += isinstance(entry, Started) and entry.job in finished
    return repeats


def measure(folder: Path, kills: int, ranks: int, seed: int) -> dict[str, object]:
    chance, done = random.Random(seed), Counter()
    disturbed, calm = Sweep(folder, "disturbed", ranks), Sweep(folder, "calm", ranks)
    disturbed.start()
    try:
        for _ in range(3 * kills):
            if done.total() == kills:
                break
            victim = VICTIMS[done.total() % len(VICTIMS)]
            disturbed.wait_for_training()
            time.sleep(chance.uniform(0, 1))
            done[victim] += disturbed.kill(victim, chance)
            print(f"{done.total()} of {kills} kills", file=sys.stderr)
        assert done.total() == kills, "the victims were not found"
        found = disturbed.finish()
    finally:
        _kill([disturbed.driver])
    calm.rates = disturbed.rates
    calm.start()
    expected = calm.finish()
    return {
        "kills": done,
        "jobs": len(expected),
        "finished": sum(each["status"] == "finished" for each in found.values()),
        "repeated": _repeats(disturbed.out),
        "different": sum(found.get(job) != outcome for job, outcome in expected.items()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        print(json.dumps(measure(Path(folder), **vars(parser.parse_args()))))


if __name__ == "__main__":
    main()
