"""The manifest's own pods on a real kubelet, in a namespace that enforces the `restricted` level."""

import json
import os
import secrets
import subprocess
import sys
from pathlib import Path

import pytest

import sweeps
from sweeps.record.record import read_record
from tests.cluster.support import HAZESWEEP, holding, wait_for
from tests.clusters_real.api_server import api_server
from tests.clusters_real.kuberay import Attempt
from tests.clusters_real.node import ADDRESS, node, require_node_tools
from tests.clusters_real.node_image import IMAGE

pytestmark = pytest.mark.timeout(3600)

# The claim's owner. The image has no name for this user.
USER = 4321
# Enough that an idle machine cannot finish the trial between two of the test's looks.
STEPS = 2500
S3 = {"AWS_ENDPOINT_URL": f"http://{ADDRESS}:9000", "AWS_EC2_METADATA_DISABLED": "true"}
KEYS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16)}
UPLOAD = "import sys, fsspec; s3 = fsspec.filesystem('s3'); s3.mkdir('haze'); s3.put(*sys.argv[1:], True)"
SMALL = {"imagePullPolicy": "Never", "resources": {"requests": {"cpu": "10m", "memory": "10Mi"}}}


@pytest.fixture(scope="module")
def started(tmp_path_factory, real_data):
    require_node_tools()
    definition = real_data / "kuberay/ray.io_rayjobs.yaml.gz"
    with (
        api_server(tmp_path_factory.mktemp("api"), definition, has_kubelet=True) as server,
        node(server, tmp_path_factory.mktemp("node")),
    ):
        yield server


@pytest.fixture
def claim(tmp_path):
    (folder := tmp_path / "claim").mkdir()
    os.chown(folder, USER, USER)
    return folder


@pytest.fixture
def server(started, claim, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{started.folder}:{os.environ['PATH']}")
    name = started.use_new_namespace()
    volume = {"accessModes": ["ReadWriteMany"], "capacity": {"storage": "1Gi"}}
    volume |= {"hostPath": {"path": str(claim)}, "claimRef": {"namespace": name, "name": "data"}}
    started.create(
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": volume}
    )
    started.create_claim("data")
    started.kubectl("wait", "pvc/data", "--for=jsonpath={.status.phase}=Bound", "--timeout=300s")
    return started


@pytest.fixture
def shards(server, tiny_sources):
    """A folder of shards, and their copy on an S3 server that the pods can reach."""
    sweeps.shard(tiny_sources["a"]["path"], "shards")
    moto = [*server.enter, sys.executable, "-m", "moto.server", f"--host={ADDRESS}", "--port=9000"]
    with Path("s3.log").open("w") as log, subprocess.Popen(moto, stderr=log) as running:
        try:
            wait_for(lambda: "Running on" in Path("s3.log").read_text(), Path("s3.log").read_text)
            variables = {"PATH": os.environ["PATH"], **S3, **KEYS}
            upload = [*server.enter, sys.executable, "-c", UPLOAD, "shards", "haze/shards"]
            subprocess.run(upload, env=variables, check=True)
            yield "s3://haze/shards"
        finally:
            running.kill()


def submit(source, pod=(), **fields):
    trial = {"model": "aod_net", "crop": 16, "batch": 6, "steps": STEPS, "lr": 0.003}
    # No checkpoint is saved by the clock, so only a pod's deletion can cause one.
    resources = {"gpus_per_trial": fields.get("gpus_per_node", 0), "checkpoint_seconds": 10**5}
    sweep = {"name": "tiny", "sources": {"a": source}, "trial": trial, "resources": resources}
    Path("sweep.yaml").write_text(json.dumps(sweep | {"search": {"confirm": 0}}))
    profile = {"kind": "kubernetes", "nodes": 1, "gpus_per_node": 0, "cpus_per_node": 1, "image": IMAGE}
    profile["pod"] = {"securityContext": {"runAsUser": USER}, "containers": [SMALL], **dict(pod)}
    Path("profile.yaml").write_text(json.dumps(profile | {"volume_claim": "data", **fields}))
    return sweeps.submit("sweep.yaml", "profile.yaml").job


def test_deleting_the_worker_then_the_head_and_then_every_pod_loses_no_step(server, claim, shards):
    server.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s3"}, "stringData": KEYS})
    name, out = submit(shards, secrets=["s3"], env=S3 | {"OMP_NUM_THREADS": "1"}), claim / "runs/tiny"

    def ends():
        entries = map(json.loads, (out / "log.jsonl").read_text().splitlines())
        return [entry["outcome"] for entry in entries if entry.get("outcome", {}).get("taken")]

    def wait_until_past(step, attempt):
        def is_past():
            assert not attempt.has_submitter_ended(), attempt.logs()
            return (out / "run.json").exists() and any(t.step > step for t in sweeps.status(out).running)

        wait_for(is_past, attempt.logs)

    saved = 0
    for deleted in ("worker", "head", "all, as at the time limit"):
        attempt = Attempt(server, name).start()
        wait_until_past(saved, attempt)
        if deleted in ("worker", "head"):
            server.kubectl("delete", "pod", getattr(attempt, deleted))
            wait_for(attempt.has_submitter_ended, attempt.logs)
        if deleted == "worker":
            # KubeRay retries only a job that has failed.
            for said in ("A pod is being deleted. Pausing.", "Job 'job' failed"):
                assert said in attempt.logs()
            assert sweeps.status("runs/tiny").planned == 1  # Only the head pod can have told it that.
            assert "Started: seed 0" in str(sweeps.logs("runs/tiny", "t001"))
        attempt.remove()
        assert ends()[-1]["status"] == "paused"
        assert saved < ends()[-1]["step"] < STEPS
        saved = ends()[-1]["step"]

    attempt = Attempt(server, name).start()
    wait_for(attempt.has_submitter_ended, attempt.logs)
    assert "Job 'job' succeeded" in attempt.logs()
    attempt.report(jobDeploymentStatus="Complete", jobStatus="SUCCEEDED")
    attempt.remove()
    assert sum(end["taken"] for end in ends()) == STEPS
    assert len(read_record(out).launches) == 4
    assert {path.stat().st_uid for path in claim.rglob("*") if path.is_file()} == {USER}

    assert "Started: seed 0" in str(sweeps.logs("runs/tiny", "t001"))
    assert Path(sweeps.pull("runs/tiny").winner).is_file()
    assert list(Path("runs/tiny/tensorboard").glob("t001*/events*"))
    train = [*HAZESWEEP, "train", "sweep.yaml", "--set=sources.a=shards", "--out=undisturbed"]
    subprocess.run(train, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True)
    [[disturbed], [undisturbed]] = (sweeps.leaderboard(run).rows for run in ("runs/tiny", "undisturbed"))
    assert (disturbed.status, disturbed.metrics) == ("finished", undisturbed.metrics)
    assert holding(Path(), KEYS["AWS_SECRET_ACCESS_KEY"]) == []


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        (
            {"gpus_per_node": 1},
            "worker pod: Unschedulable: 0/1 nodes are available: 1 Insufficient nvidia.com/gpu",
        ),
        (
            {"image": "localhost/absent:1"},
            'head pod: ErrImageNeverPull: Container image "localhost/absent:1"',
        ),
        ({"secrets": ["absent"]}, 'head pod: CreateContainerConfigError: secret "absent" not found'),
        (
            {"pod": {"volumes": [{"name": "home", "configMap": {"name": "absent"}}]}},
            'head pod: FailedMount: MountVolume.SetUp failed for volume "home" : configmap "absent"',
        ),
    ],
    ids=["gpu", "image", "secret", "mount"],
)
def test_status_says_why_a_pod_is_not_starting_and_cancel_removes_it(server, hazesweep, fields, said):
    attempt = Attempt(server, submit("shards", **fields))
    if said.startswith("head"):
        attempt.create_head()
    else:
        attempt.create_worker(ADDRESS)
    wait_for(lambda: said in hazesweep("status", "runs/tiny").out, attempt.logs)
    assert sweeps.status("runs/tiny").state == "queued"
    sweeps.cancel("runs/tiny")
    wait_for(lambda: not server.get("pods")["items"], attempt.logs)
