"""Whole sweeps through the installed command, on a real two-node Slurm."""

import json
import re
import sys
from collections import Counter
from types import SimpleNamespace

import psutil
import pytest

from sweeps.record.record import read_record
from tests.cluster.support import AWKWARD, holding, wait_for
from tests.clusters_real.namespaces import kill
from tests.clusters_real.slurm_cluster import ADDRESSES, USER
from tests.clusters_real.slurm_stand_in import RANKS, seen_by_stand_in, submit_stand_in
from tests.clusters_real.slurm_sweep import (
    ENDED,
    INTERACTIVE,
    SPANNING,
    STEPS,
    Sweep,
    job_processes,
    listening,
    trainers,
)

pytestmark = pytest.mark.timeout(3600)


@pytest.fixture(scope="module")
def undisturbed(cluster, tiny_sources):
    """One sweep with awkward names, and what could be seen of it while it ran."""
    local = cluster.folder / "s"
    local.mkdir()
    local.chmod(0o1777)
    sweep = Sweep(cluster, tiny_sources, SPANNING, name=AWKWARD, scratch=f"{local}/$SLURM_JOB_ID")
    sweep.submit(variables={"WANDB_API_KEY": "secret-wandb-key"})
    sweep.wait_until_training()
    scratch = local / sweep.job
    seen = SimpleNamespace(
        sweep=sweep, scratch=scratch, scratch_held=[path.name for path in scratch.iterdir()]
    )
    ranks = {host: trainers(cluster, host) for host in ("n1", "n2")}
    seen.ranks = {host: len(found) for host, found in ranks.items()}
    seen.listening = {host: Counter(listening(found)) for host, found in ranks.items()}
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


def test_ranks_on_two_nodes_listen_only_on_the_clusters_interface(undisturbed):
    for host, addresses in undisturbed.listening.items():
        # Each rank is also a Ray worker, whose one port takes the token and cannot be tied to an interface.
        assert addresses.pop("*") == 1
        assert set(addresses) == {ADDRESSES[host]}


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


def test_a_requeue_and_then_a_lost_node_in_mid_trial_change_no_score(undisturbed, slurm, tiny_sources):
    sweep = Sweep(slurm, tiny_sources, SPANNING).submit()
    (sweep.folder / "sweep.yaml").write_text("edited: after it was submitted")
    sweep.wait_until_training()
    slurm.run("scancel", "--batch", "--signal=USR1", sweep.job)
    sweep.wait_until_training(launch=2)
    assert '"status":"paused"' in (sweep.out / "log.jsonl").read_text()

    kill(job_processes(slurm, "n2"))
    slurm.run("scontrol", "update", "nodename=n2", "state=down", "reason=lost", as_root=True)
    # It may already have come back by itself.
    slurm.run("scontrol", "update", "nodename=n2", "state=resume", check=False, as_root=True)
    assert sweep.wait_until_ended()[0] == "COMPLETED", sweep.log()
    assert sweep.launches() == 3
    [row] = sweep.answer("leaderboard", sweep.out)
    assert (row["score"], row["delivered"]) == (
        undisturbed.rows[0]["score"],
        undisturbed.rows[0]["delivered"],
    )
    [outcome] = read_record(sweep.out).outcomes.values()
    assert outcome.taken < STEPS


def test_from_an_interactive_allocation_a_sweep_is_submitted_watched_requeued_and_cancelled(
    slurm, tiny_sources
):
    sweep = Sweep(slurm, tiny_sources, SPANNING, 10**6, shell=INTERACTIVE).submit()
    sweep.wait_until_training()
    asked = slurm.run("squeue", "-h", "-j", sweep.job, "--format=%u %P %l").stdout.split()
    assert asked == [USER, "main", "1:00:00"]
    assert sweep.job not in slurm.run("squeue", "--format=%i").stdout.split()
    status = sweep.answer("status", sweep.out)
    assert (status["state"], status["queue"]["detail"]) == ("running", "RUNNING on n[1-2]")

    slurm.run("scancel", "--batch", "--signal=USR1", sweep.job)
    sweep.wait_until_training(launch=2)
    assert sweep.answer("cancel", sweep.out) == {"stopped": f"job {sweep.job}"}
    assert sweep.wait_until_ended() == ["CANCELLED", "1"]
    assert (sweep.out / "log.jsonl").read_text().count('"status":"paused"') == 2


def test_cancelling_one_of_two_sweeps_on_a_node_leaves_the_other_running(slurm, tiny_sources):
    resources = {"gpus_per_trial": 0, "checkpoint_seconds": 1}
    first, second = (
        Sweep(slurm, tiny_sources, resources, 10**6, directives=["--nodelist=n1"]).submit() for _ in range(2)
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


def test_a_node_that_does_not_share_the_run_folder_stops_the_job_before_any_trial(slurm, tiny_sources):
    sweep = Sweep(slurm, tiny_sources, SPANNING).submit("--out", slurm.unshared / "run")
    assert sweep.wait_until_ended() == ["FAILED", "0"]
    assert f"n2 does not share {slurm.unshared}/run" in sweep.log()
    assert '"started"' not in (sweep.out / "log.jsonl").read_text()


def test_a_waiting_job_shows_as_queued_and_can_be_cancelled(slurm, tiny_sources):
    sweep = Sweep(slurm, tiny_sources, {}, directives=["--hold"]).submit()
    # One trial on one GPU has no use for the profile's four.
    assert slurm.run("squeue", "-h", "-j", sweep.job, "--format=%D %b").stdout.split() == ["1", "gres:gpu:1"]
    status = sweep.answer("status", sweep.out)
    assert (status["state"], status["queue"]["detail"]) == ("queued", "PENDING (JobHeldUser)")
    sweep.ask("cancel", sweep.out)
    assert slurm.job(sweep.job)[0] == "CANCELLED"
    assert sweep.answer("cancel", sweep.out) == {"stopped": None}


def test_the_schedulers_refusal_is_shown_as_it_gave_it(slurm, tiny_sources):
    sweep = Sweep(slurm, tiny_sources, {}, partition="absent")
    refused = sweep.ask("submit", "sweep.yaml", "--cluster=slurm.yaml", check=False)
    direct = slurm.run("sbatch", "--partition=absent", "--wrap=true", check=False)
    assert refused.returncode == 2
    assert "invalid partition" in direct.stderr
    assert refused.stderr.endswith(direct.stderr)


@pytest.mark.parametrize("name", ["a%jb%%c", r"a\b%j"])
def test_the_log_lands_in_a_folder_whose_name_slurm_could_take_for_a_pattern(slurm, name):
    folder = slurm.new_folder(name)
    script = "from pathlib import Path; from cluster.slurm.slurm_client import submit\n"
    script += "print(submit('#!/bin/sh\\necho here', Path()))"
    job = slurm.run(sys.executable, "-c", script, cwd=folder).stdout.strip()
    wait_for(lambda: slurm.job(job)[0] in ENDED)
    assert (folder / "job.log").read_text() == "here\n"


def test_ray_has_only_what_was_granted_refuses_strangers_and_comes_back_after_losing_a_raylet(slurm):
    job, log = submit_stand_in(slurm, gpu_option="gres", gpu_type="fake")
    assert slurm.run("squeue", "-h", "-j", job, "--format=%b").stdout.split() == ["gres:gpu:fake:1"]
    assert seen_by_stand_in(log) == [None, "yes", AWKWARD, {"n1": [3, 1, "0"], "n2": [3, 1, "0"]}]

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


def test_slurms_own_warning_of_the_time_limit_leads_to_a_requeue(slurm):
    job, log = submit_stand_in(slurm, nodes=1, time="00:05:00", warning_seconds=255)
    wait_for(lambda: slurm.job(job)[1] == "1", log)
    assert "Requeueing." in log()
    assert "TIME LIMIT" not in log()


def test_ranks_that_share_a_node_listen_on_loopback_though_ray_spans_two(slurm):
    _, log = submit_stand_in(
        slurm, RANKS, cpus_per_node=2, gpus_per_node=0, env={"GLOO_SOCKET_IFNAME": "eth0"}
    )
    ranks = json.loads(wait_for(lambda: re.search(r"ranks (.*)\n", log()), log)[1])
    assert len({host for host, _, _ in ranks}) == 1
    assert {interface for _, _, interface in ranks} == {"=lo"}
    addresses = Counter(listening(psutil.Process(process) for _, process, _ in ranks))
    # The rendezvous store, and for each rank gloo's port and the Ray worker's.
    assert addresses == {"127.0.0.1": 3, "*": 2}


@pytest.mark.parametrize(
    ("scratch", "message"),
    [
        ("/tmp/$ABSENT/images", "ABSENT: is not set in this job. Correct scratch in the profile."),
        ("/usr/$SLURM_JOB_ID", "cannot be created on every node. Correct `scratch` in the profile."),
        ("$SLURM_JOB_ID", "is not an absolute path. Correct `scratch` in the profile."),
    ],
)
def test_a_scratch_folder_that_cannot_be_used_ends_the_job_at_once(slurm, scratch, message):
    job, log = submit_stand_in(slurm, scratch=scratch)
    wait_for(lambda: slurm.job(job) == ["FAILED", "0"], log)
    assert message in log()
    assert "Traceback" not in log()
