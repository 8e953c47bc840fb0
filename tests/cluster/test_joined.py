"""Joining a Ray that was started as KubeRay would start it from our manifest."""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from ruamel.yaml import YAML

import sweeps
from tests.cluster.support import AWKWARD, HAZESWEEP, RECORDING_PROXY, bare_environment, holding, wait_for

pytestmark = pytest.mark.usefixtures("isolated_network")


def pod_variables(template, home):
    """What the kubelet would give the container, with its home folder moved to `home`."""
    [container] = template["spec"]["containers"]
    variables = {each["name"]: each["value"].replace("$$", "$") for each in container["env"]}
    volumes = {each["name"]: each for each in template["spec"]["volumes"]}
    for mount in container["volumeMounts"]:
        for item in volumes[mount["name"]].get("downwardAPI", {}).get("items", []):
            assert item["path"] == mount["subPath"]
            content = template["metadata"]["annotations"][item["fieldRef"]["fieldPath"].split("'")[1]]
            (home / Path(mount["mountPath"]).relative_to(variables["HOME"])).write_text(content)
    return variables | {"HOME": str(home)}


@pytest.fixture(scope="module")
def head(tmp_path_factory, tiny_sources):
    folder = tmp_path_factory.mktemp("joined")
    for name in ("home", "claim"):
        (folder / name).mkdir()
    (folder / "claim/data").symlink_to(tiny_sources["a"]["path"])
    trial = {"model": "aod_net", "crop": 16, "batch": 2, "steps": 5}
    sweep = {"name": AWKWARD, "sources": {"a": "data"}, "trial": trial, "resources": {"gpus_per_trial": 0}}
    (folder / "sweep.yaml").write_text(json.dumps(sweep))
    profile = {"kind": "kubernetes", "nodes": 1, "gpus_per_node": 1, "image": "a", "volume_claim": "b"}
    profile |= {"mount_path": str(folder / "claim"), "scratch": str(folder / "scratch")}
    (folder / "profile.yaml").write_text(json.dumps(profile))
    submitted = sweeps.submit(
        folder / "sweep.yaml", folder / "profile.yaml", overrides=["steps=7"], dry_run=True
    )
    spec = YAML().load(submitted.text)["spec"]
    with contextlib.ExitStack() as stack:
        scratch = Path(
            stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True))
        )
        (requests := folder / "requests").touch()
        recorder = [sys.executable, "-c", RECORDING_PROXY, "127.0.0.1", requests]
        proxy = stack.enter_context(subprocess.Popen(recorder, stdout=subprocess.PIPE, text=True))
        stack.callback(proxy.kill)
        variables = bare_environment(folder / "home", proxy.stdout.readline().strip())
        variables |= pod_variables(spec["rayClusterSpec"]["headGroupSpec"]["template"], folder / "home")
        # The operator's part.
        variables |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        variables |= {"RAY_TMPDIR": str(scratch), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        variables["RAY_worker_niceness"] = "0"  # Or a busy machine starves the trial.
        options = spec["rayClusterSpec"]["headGroupSpec"]["rayStartParams"] | {"num-cpus": 1, "port": 0}
        start = [
            "ray",
            "start",
            "--head",
            "--block",
            *(f"--{name}={value}" for name, value in options.items()),
        ]
        ray = stack.enter_context(psutil.Popen(start, env=variables, stdout=subprocess.DEVNULL))
        stack.callback(stop, ray)
        noted = scratch / "ray/ray_current_cluster"
        address = wait_for(lambda: ray.poll() is not None or (noted.exists() and noted.read_text()))
        assert ray.poll() is None
        logs = scratch / "ray/session_latest/logs"
        yield SimpleNamespace(folder=folder, spec=spec, variables=variables, address=address, logs=logs)


def stop(ray):
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in [ray, *ray.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def test_the_manifests_entry_point_runs_its_sweep_and_its_head_calls_nobody(head):
    variables = head.variables | {"RAY_ADDRESS": head.address}
    subprocess.run(head.spec["entrypoint"], shell=True, env=variables, cwd=head.folder / "home", check=True)
    [row] = sweeps.leaderboard(head.folder / "claim/runs" / AWKWARD).rows
    assert (row.status, row.delivered) == ("finished", {"a": 14})
    assert list(head.folder.glob("claim/shards/*/*.tar"))
    assert list(head.folder.glob("scratch/*/*"))
    assert holding(head.folder / "claim", variables["RAY_AUTH_TOKEN"]) == []
    # The dashboard says this just after the point at which it would have probed.
    wait_for(lambda: "Usage reporting is disabled" in (head.logs / "dashboard.log").read_text())
    assert (head.folder / "requests").read_text() == ""


def test_run_judges_resources_against_the_joined_cluster_and_needs_its_token(head, sweep_file):
    path = sweep_file("resources: {workers_per_trial: 2}")
    answers = [
        subprocess.run(
            [*HAZESWEEP, "run", path, "--address", head.address],
            env=head.variables | {"RAY_AUTH_TOKEN": token},
            capture_output=True,
            text=True,
        )
        for token in (head.variables["RAY_AUTH_TOKEN"], "wrong")
    ]
    assert [answer.returncode for answer in answers] == [2, 2]
    assert "2 ranks need a core each, and the cluster has 1." in answers[0].stderr
    assert "could not be joined" in answers[1].stderr
    assert "Traceback" not in answers[1].stderr


def test_a_cluster_with_another_version_of_ray_is_refused_for_that_reason(head):
    script = f"""
import ray
from cluster.ray.joined import joined_ray
ray.__version__ = "2.0.0"
joined_ray({head.address!r}).__enter__()
"""
    done = subprocess.run([sys.executable, "-c", script], env=head.variables, capture_output=True, text=True)
    said = done.stderr.partition("ClusterError: ")[2]
    assert "It must run exactly the versions of Ray and Python" in said.splitlines()[0]
    assert ("Ray: 2.0.0" in said, "token" in said) == (True, False)


def test_nodes_with_other_versions_or_missing_data_are_named(head):
    script = f"""
from pathlib import Path
from cluster.ray.joined import joined_ray
from cluster.ray.node_check import check_nodes
with joined_ray({head.address!r}):
    check_nodes(Path({str(head.folder)!r}), ["/absent/shards"], {{"numpy": "0.1", "absent-package": "1"}})
"""
    said = subprocess.run(
        [sys.executable, "-c", script], env=head.variables, capture_output=True, text=True
    ).stderr
    for fault in ("cannot read /absent/shards", "has numpy 2.", "lacks absent-package"):
        assert f"{os.uname().nodename} {fault}" in said
    assert not list(head.folder.glob(".marker*"))


def test_a_wrong_address_is_refused_without_waiting_for_ray(hazesweep, sweep_file):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        for given, message in {address: "nothing answers at", f"ray://{address}": "Give HOST:PORT"}.items():
            refused = hazesweep("run", sweep_file(), "--address", given)
            assert (refused.status, message in refused.err) == (2, True)
