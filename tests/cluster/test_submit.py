"""Profiles, and what `submit` makes of them, without a scheduler."""

import json
import os
import re
import subprocess
import threading
from contextlib import nullcontext
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import sweeps
from cluster.common.errors import ClusterError
from cluster.common.machine import Node
from cluster.common.submitted_job import job_name
from cluster.kubernetes import manifests, stop_request
from cluster.kubernetes.manifests import pods_of
from cluster.profiles import PROFILES
from data_shards.errors import InputError
from sweeps.config.model import Resources
from sweeps.config.profile_file import read_profile
from sweeps.planning.allocation import allocate
from sweeps.scheduling import pausing
from sweeps.submission.request import Submission
from tests.cluster.support import AWKWARD

SLURM = 'kind: slurm\nnodes: 2\ngpus_per_node: 4\ntime: "12:00:00"\n'
KUBERNETES = (
    "kind: kubernetes\nnodes: 2\ngpus_per_node: 4\nimage: example/hazesweep\nvolume_claim: experiments\n"
)
EIGHT = "space: {lr: [0.1, 0.2, 0.3, 0.4], crop: [16, 24]}\n"


@pytest.fixture
def submit(hazesweep, sweep_file):
    def run(profile, text=EIGHT, *arguments, **trial):
        Path("profile.yaml").write_text(profile)
        return hazesweep("submit", sweep_file(text, **trial), "--cluster", "profile.yaml", *arguments)

    return run


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """Puts stand-ins for a scheduler's clients first on the PATH."""
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    def add(**scripts):
        for name, script in scripts.items():
            (folder / name).write_text(f"#!/bin/sh\n{script}\n")
            (folder / name).chmod(0o755)

    return add


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        ("[]", "profile.yaml:1: a cluster profile is a mapping"),
        ("nodes: 2", "profile.yaml:1: kind: this field is required"),
        (
            "nodes: 2\nkind: slrum",
            "profile.yaml:2: kind: unknown kind of cluster 'slrum'. Did you mean 'slurm'?",
        ),
        (
            SLURM + "partiton: a",
            "profile.yaml:5: partiton: unknown key 'partiton'. Did you mean 'partition'?",
        ),
        (SLURM + "image: a", "profile.yaml:5: image: unknown key"),
        (SLURM + "nodes: 3", "profile.yaml:5: nodes: this key is also on line 2"),
        (SLURM.replace("nodes: 2", "nodes: 0"), "profile.yaml:2: nodes: 0 is not allowed"),
        (SLURM.replace("12:00:00", "12h"), "profile.yaml:4: time: '12h' is not allowed. Write it like"),
        (SLURM.replace("12:00:00", "00:00:00"), "profile.yaml:4: time: Slurm counts time in whole minutes"),
        (SLURM + "warning_seconds: 43200", "profile.yaml:5: warning_seconds: the job would be told to stop"),
        (SLURM + 'account: "a\\ntouch pwned"', "profile.yaml:5: account: "),
        (SLURM + 'directives:\n- --exclusive\n- "--comment=a\\nb"', "profile.yaml:7: directives[1]: "),
        (SLURM + "directives: [--signal=TERM]", "directives[0]: hazesweep sets --signal"),
        (SLURM + "memory_per_node: lots", "memory_per_node: 'lots' is not allowed. Write it like 64G"),
        (SLURM + "storage: s3://bucket", "profile.yaml:5: storage: runs need a folder"),
        (KUBERNETES.replace("image: example/hazesweep\n", ""), "image: this field is required"),
        (SLURM + "env:\n  A: b\n  RAY_AUTH_TOKEN: c", "profile.yaml:7: env.RAY_AUTH_TOKEN: hazesweep sets"),
        (SLURM + "storage: shared\nenv: {HF_HOME: /a}", "profile.yaml:6: env.HF_HOME: hazesweep sets"),
        (KUBERNETES + "env: {HOME: /a}", "profile.yaml:6: env.HOME: hazesweep sets HOME itself"),
        (KUBERNETES + "env: {HAZESWEEP_ORDER: a}", "profile.yaml:6: env.HAZESWEEP_ORDER: hazesweep sets"),
        (KUBERNETES + "secrets: [Two Words]", "profile.yaml:6: secrets[0]: 'Two Words' is not allowed"),
        (KUBERNETES + "pod: {spec: {hostIPC: true}}", "profile.yaml:6: pod: a pod spec has no `spec`"),
        (KUBERNETES + "pod: {containers: [{name: main}]}", "profile.yaml:6: pod: `containers` must be"),
        (KUBERNETES + "worker_pod: {containers: null}", "profile.yaml:6: worker_pod: `containers` must be"),
        (KUBERNETES + "retries: -1", "profile.yaml:6: retries: -1 is not allowed"),
        (KUBERNETES + "queue: Two Words", "profile.yaml:6: queue: "),
        (KUBERNETES + "mount_path: data", "profile.yaml:6: mount_path: "),
        (
            KUBERNETES + "tolerations:\n- {efect: NoSchedule}",
            "profile.yaml:7: tolerations[0].efect: unknown key",
        ),
    ],
)
def test_a_wrong_profile_is_refused_by_file_line_and_field(submit, profile, message):
    refused = submit(profile, EIGHT, "--dry-run")
    assert (refused.status, refused.out) == (2, "")
    assert message in refused.err


@pytest.mark.parametrize("profile", [SLURM, KUBERNETES], ids=["slurm", "kubernetes"])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "resources: {gpus_per_trial: 16}",
            "tiny.yaml:3: resources.gpus_per_trial: it asks for 16 GPUs, and the",
        ),
        ("resources: {gpus_per_trial: 4}", "trial.batch: a batch of 6 cannot be shared evenly by 4 ranks"),
        (
            "resources: {cpus_per_trial: 17}",
            "resources.cpus_per_trial: a trial does not fit on 2 node(s) of 16",
        ),
        ("space: {model: [aod_nett]}", "Did you mean 'aod_net'?"),
    ],
)
def test_a_sweep_that_cannot_run_there_is_refused_before_submission(submit, programs, profile, text, message):
    programs(sbatch="touch called", kubectl="touch called")
    refused = submit(profile, text)
    assert refused.status == 2
    assert message in refused.err
    assert not list(Path().rglob("called"))


@pytest.mark.parametrize(
    ("text", "nodes", "gpus"),
    [
        (EIGHT, 2, 4),
        ("", 1, 1),
        ("search: {seeds: 3}", 1, 3),
        ("search: {seeds: 5}", 2, 3),
        (EIGHT + "resources: {gpus_per_trial: 0.25}", 1, 2),
        (EIGHT + "resources: {gpus_per_trial: 3}", 2, 3),
        (EIGHT + "resources: {gpus_per_trial: 2, concurrent_trials: 2}", 1, 4),
        ("resources: {gpus_per_trial: 6}", 2, 3),
        (EIGHT + "resources: {gpus_per_trial: 0}", 1, 0),
    ],
)
def test_no_more_gpus_are_asked_for_than_the_sweep_can_use(submit, text, nodes, gpus):
    script = submit(SLURM, text, "--dry-run").out
    assert f"#SBATCH --nodes={nodes}\n" in script
    assert re.findall(r"--gpus-per-node=(\d+)", script) == ([str(gpus)] if gpus else [])


def test_ranks_are_placed_whole_on_unlike_nodes():
    nodes = [Node(cpus=5, gpus=1, memory=0), Node(cpus=16, gpus=3, memory=0)]
    each = allocate(Resources(gpus_per_trial=2), 10, nodes)
    # Six cores for a rank would leave the small node's GPU idle.
    assert (each.slots, each.workers, each.cpus, each.loader_workers) == (2, 2, 10, 4)


@pytest.mark.parametrize("profile", [SLURM, KUBERNETES], ids=["slurm", "kubernetes"])
def test_a_dry_run_fetches_and_writes_nothing_and_only_warns_of_unseen_paths(
    submit, programs, profile, tmp_path, monkeypatch
):
    programs(sbatch="touch called", squeue="touch called", kubectl="touch called")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.setenv("WANDB_API_KEY", "secret-wandb-key")
    arguments = ["--dry-run", "--set", "sources.a.path=far/away", "--set", "trial.weights=far/best.pt"]
    loss = {"perceptual": {"weight": 1, "backbone": "timm/resnet10t.c3_in1k"}}
    done = submit(profile, "wandb: {}", *arguments, loss=loss, crop=32)
    assert done.status == 0, done.err
    assert re.findall(r"far/(\S+) cannot be seen", done.err) == ["away", "best.pt"]
    assert "secret-wandb-key" not in done.out
    assert {path.name for path in tmp_path.iterdir()} == {"bin", "profile.yaml", "tiny.yaml"}


def test_the_manifest_cleans_up_retries_and_keeps_text_and_keys_out_of_harms_way(submit):
    profile = f"{KUBERNETES}wandb_secret: wandb\nqueue: main\nmount_path: /mnt/$(HOME)\nenv: {{A: $(B)}}"
    job = YAML().load(submit(profile, f"{EIGHT}name: {json.dumps(AWKWARD)}", "--dry-run").out)
    spec, cluster = job["spec"], job["spec"]["rayClusterSpec"]
    assert job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "main"
    assert (spec["shutdownAfterJobFinishes"], spec["backoffLimit"]) == (True, 3)
    assert (spec["activeDeadlineSeconds"], cluster["authOptions"]) == (7 * 86400, {"mode": "token"})
    assert spec["entrypoint"] == "hazesweep run-submitted"

    [head] = cluster["headGroupSpec"]["template"]["spec"]["containers"]
    variables = {each["name"]: each.get("value", each.get("valueFrom")) for each in head["env"]}
    assert variables["WANDB_API_KEY"] == {"secretKeyRef": {"name": "wandb", "key": "WANDB_API_KEY"}}
    assert variables["HF_HOME"] == "/mnt/$$(HOME)/weights"
    assert "$" not in variables["HAZESWEEP_ORDER"]
    assert json.loads(variables["HAZESWEEP_ORDER"])["out"] == f"/mnt/$(HOME)/runs/{AWKWARD}"
    assert "nvidia.com/gpu" not in head["resources"]["limits"]

    [workers] = cluster["workerGroupSpecs"]
    pod = workers["template"]["spec"]
    mounts = {each["mountPath"]: each["name"] for each in pod["containers"][0]["volumeMounts"]}
    [memory] = [each["emptyDir"] for each in pod["volumes"] if each["name"] == mounts["/dev/shm"]]
    assert memory == {"medium": "Memory", "sizeLimit": "65536Mi"}
    assert {"name": "A", "value": "$$(B)"} in pod["containers"][0]["env"]
    assert (workers["replicas"], pod["containers"][0]["resources"]["limits"]["nvidia.com/gpu"]) == (2, "4")


def test_fragments_are_merged_into_every_pod_and_into_the_workers(submit):
    fragments = """
secrets: [keys]
labels: {team: haze}
tolerations: [{key: gpu}]
pod:
  priorityClassName: low
  securityContext: {runAsUser: null, fsGroup: 7}
  tolerations: [{key: spot}]
  volumes: [{name: scratch, ephemeral: {}}, {name: data, nfs: {}}]
  containers: [{volumeMounts: [{name: data, mountPath: /data}], resources: {requests: {cpu: 1m}}}]
worker_pod: {priorityClassName: high, containers: [{name: ray, resources: {limits: {rdma/ib: 1}}}]}
"""
    worker, head, submitter = pods_of(YAML().load(submit(KUBERNETES + fragments, EIGHT, "--dry-run").out))
    for pod in (worker, head, submitter):
        spec, [container] = pod["spec"], pod["spec"]["containers"]
        assert pod["metadata"]["labels"]["team"] == "haze"
        assert spec["priorityClassName"] == ("high" if pod is worker else "low")
        assert spec["securityContext"].keys() == {"runAsNonRoot", "runAsGroup", "seccompProfile", "fsGroup"}
        assert spec["tolerations"] == [{"key": "gpu"}, {"key": "spot"}]
        scratch = [each for each in spec["volumes"] if each["name"] == "scratch"]
        assert scratch == [{"name": "scratch", "ephemeral": {}}]
        assert {"/mnt/hazesweep", "/data"} < {each["mountPath"] for each in container["volumeMounts"]}
        assert container["resources"]["requests"]["cpu"] == "1m"
        assert ("rdma/ib" in container["resources"]["limits"]) == (pod is worker)
        assert container.get("envFrom") == (None if pod is submitter else [{"secretRef": {"name": "keys"}}])
    assert worker["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "4"


def test_jobs_share_a_name_only_if_they_share_a_folder_of_a_claim(submit):
    def name(profile, *arguments):
        return YAML().load(submit(profile, EIGHT, "--dry-run", *arguments).out)["metadata"]["name"]

    other_claim = KUBERNETES.replace("experiments", "theirs")
    assert len({name(KUBERNETES), name(other_claim), name(KUBERNETES, "--out=other")}) == 3
    assert name(KUBERNETES) == name(KUBERNETES + "mount_path: /else", "--set=name=other", "--out=far/tiny")


def test_a_long_submission_travels_in_pieces_that_linux_takes(monkeypatch):
    fields = {"path": Path("a.yaml"), "text": "霧 $A", "overrides": [], "out": Path("/a"), "shards": None}
    sent = Submission(**fields, code="x" * 350 * 1024)
    subprocess.run(["true"], env=sent.variables(), check=True)
    for name, value in sent.variables().items():
        monkeypatch.setenv(name, value)
    assert Submission.received() == sent
    with pytest.raises(InputError, match="too long to submit"):
        Submission(**fields, code="x" * 360 * 1024).variables()


def test_a_deleted_pod_waits_for_its_own_driver_and_stops_no_other(tmp_path, monkeypatch):
    monkeypatch.setenv(stop_request.FOLDER_VARIABLE, str(tmp_path / AWKWARD))
    monkeypatch.setenv("RAY_CLUSTER_NAME", "second")
    subprocess.run(stop_request.HOOK, check=True, cwd=tmp_path)  # No driver has started yet.
    asked = threading.Event()
    with stop_request.watching_stop_requests(asked.set):
        subprocess.run(stop_request.HOOK, check=True, env=os.environ | {"RAY_CLUSTER_NAME": "first"})
        assert not asked.wait(2 * stop_request.WATCH_SECONDS)
        hook = subprocess.Popen(stop_request.HOOK, cwd=tmp_path)
        assert asked.wait(300)
        with pytest.raises(subprocess.TimeoutExpired):
            hook.wait(1.5)
    assert hook.wait(300) == 0
    assert list(tmp_path.rglob("*")) == [tmp_path / AWKWARD]
    assert manifests.GRACE_SECONDS > pausing.GRACE_SECONDS


def test_a_claim_that_the_pods_user_cannot_write_is_explained(tmp_path, monkeypatch):
    (claim := tmp_path / "claim").mkdir(mode=0o555)
    monkeypatch.setenv(stop_request.FOLDER_VARIABLE, str(claim / "runs"))
    user = os.geteuid()
    os.seteuid(user or 1000)
    try:
        explained = pytest.raises(ClusterError, match=f"user {user or 1000}, who cannot write .*runAsUser")
        with explained, stop_request.watching_stop_requests(print):
            pass
    finally:
        os.seteuid(user)


def test_a_driver_on_a_head_that_lacks_its_workers_stops_so_that_the_job_is_retried(
    submit, hazesweep, monkeypatch
):
    _, head, _ = pods_of(YAML().load(submit(KUBERNETES, EIGHT, "--dry-run").out))
    variables = {each["name"]: each["value"] for each in head["spec"]["containers"][0]["env"]}
    monkeypatch.setattr(os, "environ", os.environ | variables | {"RAY_ADDRESS": "auto"})
    monkeypatch.setattr("sweeps.commands.run.joined_ray", lambda _: nullcontext([Node(16, 4, 0)]))
    monkeypatch.setattr("sweeps.commands.run.watching_nodes", nullcontext)
    stopped = hazesweep("run-submitted")
    assert (stopped.status, "Not all 2 worker pods have joined" in stopped.err) == (75, True)


@pytest.mark.parametrize("title", ["x" * 100, "9 lives", "霧", AWKWARD, "a-" * 40])
def test_any_name_makes_a_label_that_kuberay_takes(title):
    assert re.fullmatch(r"[a-z][a-z0-9-]{0,45}[a-z0-9]", job_name(title, "one"))
    assert job_name(title, "one") != job_name(title, "two")


def test_submit_puts_shards_and_weights_on_the_storage_before_it_asks_for_gpus(submit, programs, monkeypatch):
    def download(repo_id, filename, cache_dir=None, **_):
        """The hub, of which only the place where its client keeps files is real."""
        import timm
        from huggingface_hub import constants
        from safetensors.torch import save_file

        (path := Path(cache_dir or constants.HF_HUB_CACHE, filename)).parent.mkdir(
            parents=True, exist_ok=True
        )
        save_file(timm.create_model(repo_id.removeprefix("timm/")).state_dict(), path)
        return str(path)

    monkeypatch.setattr("timm.models._hub.hf_hub_download", download)
    programs(sbatch=f"find {Path.cwd()}/shared -type f > found; echo 17")
    loss = {"perceptual": {"weight": 1, "backbone": "timm/resnet10t.c3_in1k"}}
    done = submit(SLURM + "storage: shared", "", "--format=json", loss=loss, crop=32)
    assert done.status == 0, done.err
    assert json.loads(done.out)["job"] == "17"
    found = Path("shared/runs/tiny/.cluster/found").read_text()
    assert "shared/weights/hub/model.safetensors" in found
    assert len(set(re.findall(r"shared/shards/(.*)/.*\.tar", found))) == 3

    programs(squeue="echo 'the controller is down' >&2; exit 1")
    status = sweeps.status("shared/runs/tiny")
    assert (status.state, status.queue.detail) == ("unknown", "squeue said:\nthe controller is down")


def test_check_judges_resources_against_the_profile_and_invents_no_gpu_time(
    hazesweep, sweep_file, monkeypatch
):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    path = sweep_file(f"{EIGHT}resources: {{gpus_per_trial: 2}}")
    Path("profile.yaml").write_text(SLURM + "storage: shared")
    assert "this machine has no GPU" in hazesweep("check", path).err
    shown = hazesweep("check", path, "--cluster", "profile.yaml").out
    assert (
        "Cost: not known in hours, with no GPU here to time; 4 trial(s) at a time on GPU, 8 core(s) each."
        in shown
    )
    assert Path("shared/runs/tiny/batches.png").exists()


def test_the_manual_explains_every_field_and_its_profiles_are_valid(tmp_path):
    docs = Path(__file__).parents[2] / "docs"
    page = "".join((docs / f"{name}.md").read_text() for name in ("clusters", *PROFILES))
    explained = set(re.findall(r"`(\w+)`", "".join(re.findall(r"^\|[^|]*", page, re.MULTILINE))))
    assert {name for kind in PROFILES.values() for name in kind.model_fields} <= explained
    kinds = []
    for text in re.findall(r"```yaml\n(.*?)```", page, re.DOTALL):
        (path := tmp_path / "profile.yaml").write_text(text)
        kinds.append(read_profile(path).kind)
    assert set(kinds) == set(PROFILES)
