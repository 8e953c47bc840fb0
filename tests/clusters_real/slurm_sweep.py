"""A sweep that is submitted to the test cluster and watched there, through the installed command."""

import contextlib
import json
import subprocess

import psutil

from sweeps.record.record import read_record
from tests.cluster.support import HAZESWEEP, wait_for
from tests.clusters_real.namespaces import processes

# Enough that an idle machine cannot finish the trial between two of a test's looks.
STEPS = 1500
# With one core on each node, two ranks must take one node each.
SPANNING = {"gpus_per_trial": 0, "workers_per_trial": 2, "checkpoint_seconds": 0.5}
ENDED = ("CANCELLED", "COMPLETED", "FAILED", "NODE_FAIL", "TIMEOUT")
# What a user's shell may hold. Every command in these tests runs with them.
INHERITED = {
    "SBATCH_PARTITION": "interactive",
    "SBATCH_TIMELIMIT": "1",
    "SBATCH_JOB_NAME": "mine",
    "SBATCH_NO_REQUEUE": "1",
    "SBATCH_GRES": "gpu:9",
    "SQUEUE_PARTITION": "interactive",
    "SQUEUE_USERS": "root",
    "SCANCEL_PARTITION": "interactive",
    "SLURM_MEM_PER_NODE": "999999",
    "SLURM_LABELIO": "1",
    "SRUN_CPUS_PER_TASK": "99",
}
# A shell on a compute node, as `srun --pty bash` gives.
INTERACTIVE = ("srun", "--partition=interactive", "--nodelist=n1", "--cpus-per-task=1")


class Sweep:
    def __init__(self, slurm, sources, resources, steps=STEPS, name="tiny", shell=(), **profile):
        self.slurm, self.folder, self.shell = slurm, slurm.new_folder(name), shell
        self.sources = {key: each | {"path": slurm.publish(each["path"])} for key, each in sources.items()}
        trial = {"model": "aod_net", "crop": 16, "batch": 6, "steps": steps, "lr": 0.003}
        sweep = {"name": name, "sources": self.sources, "trial": trial, "resources": resources}
        (self.folder / "sweep.yaml").write_text(json.dumps(sweep))
        size = {"nodes": 2, "gpus_per_node": 2, "cpus_per_node": 1, "time": "01:00:00"}
        (self.folder / "slurm.yaml").write_text(
            json.dumps({"kind": "slurm", "partition": "main", "storage": "shared", **size, **profile})
        )

    def ask(self, *arguments, **options):
        inherited = ["env", *(f"{name}={value}" for name, value in INHERITED.items())]
        return self.slurm.run(*self.shell, *inherited, *HAZESWEEP, *arguments, cwd=self.folder, **options)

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


def listening(processes):
    """The addresses at which these processes take TCP connections, in their own network namespaces."""
    addresses = []
    for process in processes:
        ss = ["nsenter", f"--target={process.pid}", "--net", "ss", "--no-header", "-ltnp"]
        for line in subprocess.check_output(ss, text=True).splitlines():
            if f"pid={process.pid}," in line:
                addresses.append(line.split()[3].rpartition(":")[0].strip("[]").removeprefix("::ffff:"))
    return addresses
