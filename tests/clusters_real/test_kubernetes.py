"""Against a real API server. The tests play the operator and the kubelet, so no pod ever runs."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import pytest

import sweeps
from cluster.kubernetes.manifests import pods_of
from tests.cluster.support import AWKWARD, HAZESWEEP, wait_for
from tests.clusters_real.api_server import api_server

EVERYTHING = {
    "queue": "main",
    "node_selector": {"example.com/spot": "yes"},
    "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}],
    "wandb_secret": "wandb",
    "service_account": "sweeps",
    "image_pull_secret": "registry",
    "memory_per_node": "64GB",
    "time": "12:00:00",
    "env": {"NOTE": AWKWARD},
    "secrets": ["s3"],
    "labels": {"team": "yes"},
    "annotations": {"example.com/note": AWKWARD},
    "pod": {"securityContext": {"fsGroup": 7}, "volumes": [{"name": "home", "configMap": {"name": "a"}}]},
    "worker_pod": {"containers": [{"resources": {"limits": {"rdma/ib": 1}}}]},
}


@pytest.fixture(scope="module")
def started(tmp_path_factory, real_data):
    with api_server(tmp_path_factory.mktemp("api"), real_data / "kuberay/ray.io_rayjobs.yaml.gz") as server:
        yield server


@pytest.fixture
def server(started, monkeypatch):
    """With a new `restricted` namespace as the default, and a claim in it."""
    monkeypatch.setenv("PATH", f"{started.folder}:{Path(sys.executable).parent}:{os.environ['PATH']}")
    started.use_new_namespace()
    started.create_claim("data")
    return started


@pytest.fixture
def submit(hazesweep, sweep_file, tmp_path_factory):
    claim = tmp_path_factory.mktemp("claim")

    def run(*arguments, text="space: {mixture: [a, b]}", **fields):
        profile = {"kind": "kubernetes", "nodes": 2, "gpus_per_node": 1, "image": "example/hazesweep"}
        profile |= {"volume_claim": "data", "mount_path": str(claim), **fields}
        Path("profile.yaml").write_text(json.dumps(profile))
        return hazesweep("submit", sweep_file(text), "--cluster=profile.yaml", *arguments)

    run.claim = claim
    return run


def start_head(server, name):
    server.set_status(
        "rayjob",
        name,
        jobDeploymentStatus="Running",
        jobStatus="RUNNING",
        rayClusterName="ours",
        startTime=datetime.now(UTC).strftime("%FT%TZ"),
    )
    metadata = {"name": "head", "labels": {"ray.io/cluster": "ours", "ray.io/node-type": "head"}}
    pod = server.get("rayjob", name)["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]
    server.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod})
    server.set_status("pod", "head", phase="Running")


@pytest.mark.parametrize("fields", [{}, EVERYTHING], ids=["least", "everything"])
def test_the_printed_manifest_and_its_pods_pass_strict_validation(server, submit, fields):
    printed = submit("--dry-run", text=f"name: {json.dumps(AWKWARD)}", **fields)
    strictly = ["create", "--validate=strict", "--dry-run=server", "--filename=-", "--output=json"]
    worker, head, submitter = pods_of(json.loads(server.kubectl(*strictly, given=printed.out).stdout))
    for pod in (worker, head, submitter):
        server.kubectl(*strictly, given=json.dumps(pod))
    assert worker["spec"].get("nodeSelector") == fields.get("node_selector")
    assert server.get("rayjobs")["items"] == []
    misspelt = server.kubectl(*strictly, given=printed.out.replace("sizeLimit", "sizeLimt"), check=False)
    assert "sizeLimt" in misspelt.stderr


def test_status_follows_the_job_and_an_ended_one_can_be_submitted_again(server, submit, hazesweep):
    name = json.loads(submit("--format=json", **EVERYTHING).out)["job"]
    first = server.get("rayjob", name)["metadata"]
    assert sweeps.status("runs/tiny").state == "queued"
    assert f"job {name} is already queued" in submit().err

    # The job is still found after kubectl has been pointed elsewhere.
    server.kubectl("config", "set-context", "--current", "--namespace=default")
    assert sweeps.status("runs/tiny").state == "queued"
    server.kubectl("config", "set-context", "--current", f"--namespace={first['namespace']}")

    start_head(server, name)
    status = sweeps.status("runs/tiny")
    assert (status.state, status.queue.detail) == ("running", "Running, RUNNING")
    assert 11 * 3600 < status.queue.seconds_left <= 12 * 3600

    server.set_status(
        "rayjob", name, jobDeploymentStatus="Failed", jobStatus="FAILED", reason="DeadlineExceeded"
    )
    shown = hazesweep("status", "runs/tiny", "--watch").out
    assert "tiny: interrupted" in shown
    assert "DeadlineExceeded" in shown
    assert submit().status == 0
    assert server.get("rayjob", name)["metadata"]["uid"] != first["uid"]
    assert sweeps.cancel("runs/tiny").stopped == f"job {name}"
    assert server.get("rayjobs")["items"] == []
    assert sweeps.cancel("runs/tiny").stopped is None


def test_two_users_of_a_namespace_never_touch_each_others_jobs(server, submit):
    server.create_claim("other")
    first = json.loads(submit("--format=json", "--out=ann/tiny").out)["job"]
    elsewhere = json.loads(submit("--format=json", "--out=bob/tiny", volume_claim="other").out)["job"]
    assert f"job {first} is already queued for this run folder" in submit("--out=cy/tiny").err

    # Once the first job has ended, someone else may continue its run, under the same name.
    server.set_status("rayjob", first, jobDeploymentStatus="Failed")
    assert json.loads(submit("--format=json", "--out=cy/tiny").out)["job"] == first
    assert sweeps.status("ann/tiny").queue.phase == "ended"
    assert sweeps.cancel("ann/tiny").stopped is None
    assert sweeps.cancel("bob/tiny").stopped == f"job {elsewhere}"
    assert [job["metadata"]["name"] for job in server.get("rayjobs")["items"]] == [first]


def test_a_receipt_of_the_first_release_still_reaches_its_job(server, submit):
    name = json.loads(submit("--format=json").out)["job"]
    profile = {"kind": "kubernetes", "nodes": 2, "gpus_per_node": 1, "image": "a", "volume_claim": "data"}
    receipt = {"format": 1, "sweep": "tiny", "name": name, "job": name, "out": "/a", "profile": profile}
    Path("runs/tiny/.cluster/submission.json").write_text(json.dumps(receipt))
    assert sweeps.status("runs/tiny").state == "queued"
    assert sweeps.cancel("runs/tiny").stopped == f"job {name}"
    assert server.get("rayjobs")["items"] == []


def test_status_tells_of_a_missing_operator_and_of_pods_that_it_could_not_create(server, submit, hazesweep):
    name = json.loads(submit("--format=json").out)["job"]
    assert "Waiting for the KubeRay operator" in hazesweep("status", "runs/tiny").out
    started = {"rayClusterName": "ours", "startTime": "2026-01-02T00:00:00Z"}
    server.set_status("rayjob", name, jobDeploymentStatus="Initializing", **started)
    warnings = [("ours", 3, "exceeded quota: gpus"), ("theirs", 4, "other"), (name, 1, "stale")]
    for about, day, message in warnings:
        event = {"apiVersion": "v1", "kind": "Event", "metadata": {"name": about}, "type": "Warning"}
        event["involvedObject"] = {
            "name": about,
            "namespace": server.get("rayjob", name)["metadata"]["namespace"],
        }
        words = {"reason": "FailedToCreateWorkerPod", "message": message}
        server.create(event | words | {"lastTimestamp": f"2026-01-0{day}T00:00:00Z"})
    lines = sweeps.status("runs/tiny").queue.detail.split("\n  ")
    assert lines == ["Initializing", "FailedToCreateWorkerPod: exceeded quota: gpus"]
    server.kubectl("delete", "event", "ours")
    assert sweeps.status("runs/tiny").queue.detail == "Initializing"


def test_the_manuals_upload_pod_meets_the_restricted_level(server):
    page = (Path(__file__).parents[2] / "docs/kubernetes.md").read_text()
    server.kubectl("create", "--filename=-", given=re.search(r"<<EOF\n(.*?)EOF", page, re.DOTALL)[1])
    assert server.get("pod", "upload")["spec"]["volumes"][0]["persistentVolumeClaim"]


def test_cancel_lets_the_trials_on_the_head_save_and_then_removes_the_job(server, submit, sweep_file):
    name = json.loads(submit("--format=json").out)["job"]
    start_head(server, name)
    out = submit.claim / "runs/tiny"
    with subprocess.Popen([*HAZESWEEP, "train", sweep_file(steps=10**6), "--out", out]) as driver:
        try:
            wait_for(lambda: any(trial.step for trial in sweeps.status("runs/tiny").running))
            sweeps.cancel("runs/tiny")
            assert driver.wait(300) == 75
        finally:
            driver.kill()
    assert list(out.glob("checkpoints/*.pt"))
    assert server.get("rayjobs")["items"] == []


def test_pull_brings_the_record_and_the_winner_after_the_pods_are_gone(server, submit, inline):
    name = json.loads(submit("--format=json").out)["job"]
    there = sweeps.run("tiny.yaml", submit.claim / "runs/tiny")
    server.set_status("rayjob", name, jobDeploymentStatus="Complete", jobStatus="SUCCEEDED")
    assert sweeps.status("runs/tiny").state == "finished"
    with ThreadPoolExecutor() as pool:
        pulling = pool.submit(sweeps.pull, "runs/tiny")
        [pod] = wait_for(lambda: server.get("pods")["items"] or (pulling.done() and pulling.result()))
        server.set_status("pod", pod["metadata"]["name"], conditions=[{"type": "Ready", "status": "True"}])
        winner = Path(pulling.result().winner)
    assert pod["spec"]["containers"][0]["volumeMounts"][0]["readOnly"]
    assert server.get("pods")["items"] == []
    assert [row.score for row in sweeps.leaderboard("runs/tiny").rows] == [row.score for row in there.rows]
    assert winner.read_bytes() == Path(there.rows[0].checkpoint).read_bytes()
    assert sweeps.status("runs/tiny").best == there.rows[0].trial


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"volume_claim": "absent"}, 'persistentvolumeclaims "absent" not found'),
        ({"node_selector": {"pool": "two words"}}, 'spec.nodeSelector: Invalid value: "two words"'),
        ({"context": "absent"}, "absent"),
        ({"pod": {"securityContext": {"runAsUser": 0}}}, 'violates PodSecurity "restricted:latest"'),
        ({"worker_pod": {"priorityClasName": "a"}}, 'unknown field "spec.priorityClasName"'),
        ({"labels": {"team": "two words"}}, 'metadata.labels: Invalid value: "two words"'),
    ],
)
def test_the_servers_refusal_is_shown_as_it_gave_it(server, submit, fields, said):
    refused = submit(**fields)
    assert refused.status == 2
    assert said in refused.err.partition("kubectl said:")[2]
    assert server.get("rayjobs")["items"] == []
