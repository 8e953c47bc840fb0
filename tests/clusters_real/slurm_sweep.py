"""A sweep that is submitted to the test cluster and watched there, through the installed command."""

import contextlib
import json

import psutil

from sweeps.record.record import read_record
from tests.cluster.support import HAZESWEEP, wait_for
from tests.clusters_real.namespaces import processes

# Enough that an idle machine cannot finish the trial between two of a test's looks.
STEPS = 1500
# With one core on each node, two ranks must take one node each.
SPANNING = {"gpus_per_trial": 0, "workers_per_trial": 2, "checkpoint_seconds": 0.5}
ENDED = ("CANCELLED", "COMPLETED", "FAILED", "NODE_FAIL", "TIMEOUT")


class Sweep:
    def __init__(self, slurm, folder, sources, resources, steps=STEPS, name="tiny", **profile):
        self.slurm, self.folder = slurm, folder
        folder.mkdir(exist_ok=True)
        trial = {"model": "aod_net", "crop": 16, "batch": 6, "steps": steps, "lr": 0.003}
        sweep = {"name": name, "sources": sources, "trial": trial, "resources": resources}
        (folder / "sweep.yaml").write_text(json.dumps(sweep))
        size = {"nodes": 2, "gpus_per_node": 2, "cpus_per_node": 1, "time": "01:00:00"}
        (folder / "slurm.yaml").write_text(
            json.dumps({"kind": "slurm", "storage": "shared", **size, **profile})
        )

    def ask(self, *arguments, **options):
        return self.slurm.run(*HAZESWEEP, *arguments, cwd=self.folder, **options)

    def answer(self, *arguments, **options):
        return json.loads(self.ask(*arguments, "--format=json", **options).stdout)

    def submit(self, *arguments, **options):
        done = self.answer("submit", "sweep.yaml", "--cluster=slurm.yaml", *arguments, **options)
        self.job, self.out = done["job"], self.folder / done["out"]
        return self

    def log(self):
        path = self.out / ".cluster/job.log"
        return path.read_text() if path.exists() else ""

    def step(self):
        with contextlib.suppress(FileNotFoundError):
            return max(json.loads((self.out / ".steps.json").read_text()).values(), default=0)
        return 0

    def launches(self):
        return len(read_record(self.out).launches) if (self.out / "run.json").exists() else 0

    def wait_until_training(self, launch=1):
        def is_training():
            assert self.slurm.job(self.job)[0] not in ENDED, self.log()
            return self.launches() == launch and self.step() > 0 and list(self.out.glob("checkpoints/*.pt"))

        wait_for(is_training, self.log)

    def wait_until_ended(self):
        return wait_for(lambda: (found := self.slurm.job(self.job))[0] in ENDED and found, self.log)


def job_processes(slurm, host):
    """What jobs have started on a node."""
    found = []
    for process in processes(slurm.namespaces[host]):
        with contextlib.suppress(psutil.Error):
            found += [process] * ("RAY_AUTH_TOKEN" in process.environ() or process.name().startswith("ray"))
    return found


def trainers(slurm, host):
    found = []
    for process in job_processes(slurm, host):
        with contextlib.suppress(psutil.Error):
            # The actor that keeps a node's cache filled maps the images too.
            is_worker = process.name().startswith("ray::") and not process.name().startswith("ray::_Holder")
            found += [process] * (is_worker and any(".pixels" in each.path for each in process.memory_maps()))
    return found
