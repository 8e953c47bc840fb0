"""Whole sweeps through the installed command, on a real two-node Slurm."""

import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from cluster.common.submitted_job import BatchJob
from cluster.slurm.profile import SlurmProfile
from cluster.slurm.slurm_client import batch_script
from sweeps.record.record import read_record
from tests.cluster.support import AWKWARD, holding, wait_for
from tests.clusters_real.namespaces import kill
from tests.clusters_real.slurm_sweep import ENDED, SPANNING, STEPS, Sweep, job_processes, trainers

pytestmark = pytest.mark.timeout(1200)


@pytest.fixture(scope="module")
def undisturbed(cluster, tmp_path_factory, tiny_sources):
    """One sweep with awkward names, and what could be seen of it while it ran."""
    folder, scratch = tmp_path_factory.mktemp("slurm") / AWKWARD, cluster.folder / "s"
    sweep = Sweep(cluster, folder, tiny_sources, SPANNING, name=AWKWARD, scratch=str(scratch))
    sweep.submit(variables={"WANDB_API_KEY": "secret-wandb-key"})
    sweep.wait_until_training()
    seen = SimpleNamespace(
        sweep=sweep, scratch=scratch, scratch_held=[path.name for path in scratch.iterdir()]
    )
    ranks = {host: trainers(cluster, host) for host in ("n1", "n2")}
    seen.ranks = {host: len(found) for host, found in ranks.items()}
    [seen.token] = {
        process.environ()["RAY_AUTH_TOKEN"]
        for process in job_processes(cluster, "n2")
        if process.name() == "raylet"
    }
    seen.end = sweep.wait_until_ended()
    seen.rows = sweep.answer("leaderboard", sweep.out)
    return seen


def test_a_trial_spans_both_nodes(undisturbed):
    assert undisturbed.end == ["COMPLETED", "0"], undisturbed.sweep.log()
    assert undisturbed.ranks == {"n1": 1, "n2": 1}
    [row] = undisturbed.rows
    assert (row["status"], sum(row["delivered"].values())) == ("finished", 6 * STEPS)
    status = undisturbed.sweep.answer("status", undisturbed.sweep.out)
    assert (status["state"], status["queue"]["detail"]) == ("finished", "COMPLETED")


def test_things_live_where_the_profile_says_and_names_stay_text(undisturbed):
    folder = undisturbed.sweep.folder
    assert undisturbed.sweep.out == folder / "shared/runs" / AWKWARD
    assert len(list(folder.glob("shared/shards/*/*.tar"))) >= 3
    assert {name[:2] for name in undisturbed.scratch_held} == {"ha", "hz"}  # Decoded images, and Ray.
    assert not list(undisturbed.scratch.glob("hz*"))
    assert not list(folder.parent.rglob("pwned"))


def test_a_job_calls_nobody_writes_no_secret_and_leaves_no_process(undisturbed, slurm):
    assert slurm.requests.read_text() == ""
    assert holding(undisturbed.sweep.folder, undisturbed.token) == []
    assert holding(undisturbed.sweep.folder, "secret-wandb-key") == []
    wait_for(lambda: not job_processes(slurm, "n1") + job_processes(slurm, "n2"))


def test_a_requeue_and_then_a_lost_node_in_mid_trial_change_no_score(
    undisturbed, slurm, tmp_path, tiny_sources
):
    sweep = Sweep(slurm, tmp_path, tiny_sources, SPANNING).submit()
    (tmp_path / "sweep.yaml").write_text("edited: after it was submitted")
    sweep.wait_until_training()
    slurm.run("scancel", "--batch", "--signal=USR1", sweep.job)
    sweep.wait_until_training(launch=2)
    assert '"status":"paused"' in (sweep.out / "log.jsonl").read_text()

    kill(job_processes(slurm, "n2"))
    slurm.run("scontrol", "update", "nodename=n2", "state=down", "reason=lost")
    # It may already have come back by itself.
    slurm.run("scontrol", "update", "nodename=n2", "state=resume", check=False)
    assert sweep.wait_until_ended()[0] == "COMPLETED", sweep.log()
    assert sweep.launches() == 3
    [row] = sweep.answer("leaderboard", sweep.out)
    assert (row["score"], row["delivered"]) == (
        undisturbed.rows[0]["score"],
        undisturbed.rows[0]["delivered"],
    )
    [outcome] = read_record(sweep.out).outcomes.values()
    assert outcome.taken < STEPS


def test_cancelling_one_of_two_sweeps_on_a_node_leaves_the_other_running(slurm, tmp_path, tiny_sources):
    resources = {"gpus_per_trial": 0, "checkpoint_seconds": 1}
    first, second = (
        Sweep(slurm, tmp_path / name, tiny_sources, resources, 10**6, directives=["--nodelist=n1"]).submit()
        for name in ("first", "second")
    )
    first.wait_until_training()
    second.wait_until_training()
    again = first.ask("submit", "sweep.yaml", "--cluster=slurm.yaml", check=False)
    assert (again.returncode, f"job {first.job} is already running" in again.stderr) == (2, True)

    assert first.answer("cancel", first.out) == {"stopped": f"job {first.job}"}
    assert first.wait_until_ended() == ["CANCELLED", "0"]
    assert '"status":"paused"' in (first.out / "log.jsonl").read_text()
    assert first.answer("status", first.out)["state"] == "interrupted"

    reached = second.step()
    wait_for(lambda: second.step() > reached, second.log)
    status = second.answer("status", second.out)
    assert (status["state"], status["queue"]["detail"], second.launches()) == ("running", "RUNNING on n1", 1)
    assert 0 < status["queue"]["seconds_left"] <= 3600

    # Slurm's own cancel is final too.
    slurm.run("scancel", second.job)
    assert second.wait_until_ended() == ["CANCELLED", "0"]


def test_a_node_that_does_not_share_the_run_folder_stops_the_job_before_any_trial(
    slurm, tmp_path, tiny_sources
):
    sweep = Sweep(slurm, tmp_path, tiny_sources, SPANNING).submit("--out", slurm.unshared / "run")
    assert sweep.wait_until_ended() == ["FAILED", "0"]
    assert f"n2 does not share {slurm.unshared}/run" in sweep.log()
    assert '"started"' not in (sweep.out / "log.jsonl").read_text()


def test_a_waiting_job_shows_as_queued_and_can_be_cancelled(slurm, tmp_path, tiny_sources):
    sweep = Sweep(slurm, tmp_path, tiny_sources, {}, directives=["--hold"]).submit()
    # One trial on one GPU has no use for the profile's four.
    assert slurm.run("squeue", "-h", "-j", sweep.job, "--format=%D %b").stdout.split() == ["1", "gres:gpu:1"]
    status = sweep.answer("status", sweep.out)
    assert (status["state"], status["queue"]["detail"]) == ("queued", "PENDING (JobHeldUser)")
    sweep.ask("cancel", sweep.out)
    assert slurm.job(sweep.job)[0] == "CANCELLED"
    assert sweep.answer("cancel", sweep.out) == {"stopped": None}


def test_the_schedulers_refusal_is_shown_as_it_gave_it(slurm, tmp_path, tiny_sources):
    sweep = Sweep(slurm, tmp_path, tiny_sources, {}, partition="absent")
    refused = sweep.ask("submit", "sweep.yaml", "--cluster=slurm.yaml", check=False)
    direct = slurm.run("sbatch", "--partition=absent", "--wrap=true", check=False)
    assert refused.returncode == 2
    assert "invalid partition" in direct.stderr
    assert refused.stderr.endswith(direct.stderr)


@pytest.mark.parametrize("name", ["a%jb%%c", r"a\b%j"])
def test_the_log_lands_in_a_folder_whose_name_slurm_could_take_for_a_pattern(slurm, tmp_path, name):
    (folder := tmp_path / name).mkdir()
    script = "from pathlib import Path; from cluster.slurm.slurm_client import submit\n"
    script += "print(submit('#!/bin/sh\\necho here', Path()))"
    job = slurm.run(sys.executable, "-c", script, cwd=folder).stdout.strip()
    wait_for(lambda: slurm.job(job)[0] in ENDED)
    assert (folder / "job.log").read_text() == "here\n"


STAND_IN = """
import json, os, signal, sys, ray
ray.init()
amounts = {node["NodeManagerHostname"]: node["Resources"] for node in ray.nodes()}
nodes = {host: [each.get("CPU"), each.get("GPU")] for host, each in amounts.items()}
seen = [os.environ.get("SLURM_RESTART_COUNT"), os.environ["FROM_SETUP"], nodes]
print("sees", json.dumps(seen), flush=True)
while True:
    signal.pause()
"""


def submit_stand_in(slurm, folder, **profile):
    size = {"nodes": 2, "gpus_per_node": 1, "cpus_per_node": 3, "time": "01:00:00", "requeues": 1}
    profile = SlurmProfile(kind="slurm", setup=["export FROM_SETUP=yes"], **size | profile)
    script = batch_script(profile, BatchJob("stand-in", [sys.executable, "-c", STAND_IN], {}))
    job = slurm.run("sbatch", "--parsable", input=script, cwd=folder).stdout.strip()
    wait_for((log := Path(folder, "job.log")).exists)
    return job, log.read_text


def test_ray_has_only_what_was_granted_refuses_strangers_and_comes_back_after_losing_a_raylet(
    slurm, tmp_path
):
    job, log = submit_stand_in(slurm, tmp_path)
    seen = json.loads(wait_for(lambda: re.search(r"sees (.*)\n", log()), log)[1])
    assert seen == [None, "yes", {"n1": [3, 1], "n2": [3, 1]}]

    [raylet] = [process for process in job_processes(slurm, "n2") if process.name() == "raylet"]
    address, token = re.search(r"Ray is at (\S+),", log())[1], raylet.environ()["RAY_AUTH_TOKEN"]
    client = [
        sys.executable,
        "-c",
        f"import ray._raylet as r; r.GcsClient({address!r}).internal_kv_get(b'x')",
    ]
    slurm.run(*client, variables={"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token})
    stranger = slurm.run(*client, variables={"RAY_AUTH_MODE": "disabled"}, check=False)
    assert stranger.returncode != 0
    assert "authentication" in stranger.stderr.lower()

    raylet.kill()
    wait_for(lambda: 'sees ["1"' in log(), log)
    assert "A node was lost." in log()
    [raylet] = [process for process in job_processes(slurm, "n2") if process.name() == "raylet"]
    assert raylet.environ()["RAY_AUTH_TOKEN"] != token

    slurm.run("scancel", "--batch", "--signal=USR1", job)
    wait_for(lambda: slurm.job(job) == ["FAILED", "1"], log)
    assert "Not requeued: the profile allows 1 requeues." in log()


def test_slurms_own_warning_of_the_time_limit_leads_to_a_requeue(slurm, tmp_path):
    job, log = submit_stand_in(slurm, tmp_path, nodes=1, time="00:05:00", warning_seconds=255)
    wait_for(lambda: slurm.job(job)[1] == "1", log)
    assert "Requeueing." in log()
    assert "TIME LIMIT" not in log()
