"""Small programs that take a sweep's place in a Slurm job, and start far sooner."""

import json
import re
import sys

from cluster.common.submitted_job import BatchJob
from cluster.slurm.profile import SlurmProfile
from cluster.slurm.slurm_client import batch_script
from tests.cluster.support import AWKWARD, wait_for

OBSERVER = """
import json, os, signal, sys, ray
from cluster.ray.node_check import on_node
ray.init()
cards = ray.remote(num_gpus=1)(lambda: os.environ["CUDA_VISIBLE_DEVICES"])
nodes = {
    node["NodeManagerHostname"]: [
        *(node["Resources"].get(kind) for kind in ("CPU", "GPU")),
        ray.get(cards.options(scheduling_strategy=on_node(node)).remote()),
    ]
    for node in ray.nodes()
}
seen = [os.environ.get("SLURM_RESTART_COUNT"), os.environ["FROM_SETUP"], os.environ["TEXT"], nodes]
signal.signal(signal.SIGUSR1, lambda *_: print("saved", flush=True) or sys.exit(75))
print("sees", json.dumps(seen), flush=True)
while True:
    signal.pause()
"""
RANKS = """
import json, os, socket, time, ray
from pathlib import Path
from types import SimpleNamespace
from cluster.common.tasks import Task
from cluster.ray.tune_pool import run_with_tune

def work(payload, send):
    from torch import distributed
    ranks, ours = [None, None], [socket.gethostname(), os.getpid(), os.environ["NCCL_SOCKET_IFNAME"]]
    distributed.all_gather_object(ranks, ours)
    send(json.dumps(ranks))
    time.sleep(3600)

ray.init()
show = lambda _, ranks: print("ranks", ranks, flush=True)
queue = SimpleNamespace(take=lambda: Task("0", ""), on_update=show)
run_with_tune(queue, work, 1, {"cpu": 2}, Path("tune").resolve(), workers=2)
"""


def submit_stand_in(slurm, program=OBSERVER, setup=(), **profile):
    """Returns the job's id, and a function that reads its log."""
    size = {"nodes": 2, "gpus_per_node": 1, "cpus_per_node": 3, "time": "01:00:00", "requeues": 1}
    folder = slurm.new_folder()
    setup = [f"cd {folder}", "export FROM_SETUP=yes", *setup]
    profile = SlurmProfile(kind="slurm", setup=setup, **size | profile)
    job = BatchJob("stand-in", [sys.executable, "-c", program], {"TEXT": AWKWARD, **profile.env})
    number = slurm.run("sbatch", "--parsable", input=batch_script(profile, job), cwd=folder).stdout.strip()
    wait_for((log := folder / "job.log").exists)
    return number, log.read_text


def seen_by_stand_in(log):
    return json.loads(wait_for(lambda: re.search(r"sees (.*)\n", log()), log)[1])
