"""The batch script and the calls of Slurm's commands, without a Slurm."""

import json
import os
import random
import re
import subprocess
import sys
import time
from pathlib import Path
from string import Template

import pytest

from cluster.common.submitted_job import BatchJob
from cluster.slurm import slurm_client
from cluster.slurm.container import Container
from cluster.slurm.profile import SlurmProfile
from sweeps.config.profile_file import read_profile
from tests.cluster.support import AWKWARD
from tests.cluster.test_submit import EIGHT, SLURM, programs, submit  # noqa: F401

# ruff: noqa: F811


def profile_text(**fields):
    return SLURM + "".join(f"{name}: {json.dumps(value)}\n" for name, value in fields.items())


def script_for(**fields):
    profile = SlurmProfile(kind="slurm", nodes=1, gpus_per_node=4, time="01:00:00", **fields)
    return slurm_client.batch_script(profile, BatchJob("name", ["true"], {}))


def read_variables(path):
    return dict(line.split("=", 1) for line in Path(path).read_text().split("\0") if line)


@pytest.fixture
def run_script(programs, tmp_path, monkeypatch):
    """Runs a script in bash, and returns the variables and the arguments that its Python gets."""
    monkeypatch.chdir(tmp_path)
    programs(module='echo "$2" > loaded', python='env -0 > variables; printf "%s\\n" "$@" > arguments')
    monkeypatch.setattr(sys, "executable", str(tmp_path / "bin/python"))

    def run(script, **variables):
        subprocess.run(["bash"], input=script, text=True, check=True, cwd="bin", env=os.environ | variables)
        return read_variables("variables"), Path("arguments").read_text().splitlines()

    return run


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (
            {"directives": ["--gres=gpu:8"]},
            "directives[0]: hazesweep sets --gres for the GPUs if the profile",
        ),
        ({"directives": ["--gres tmp:1,gpu"]}, "has `gpu_option: gres`"),
        ({"gpu_option": "gpus"}, "profile.yaml:5: gpu_option: "),
        ({"scratch": "local/$USER"}, "profile.yaml:5: scratch: 'local/$USER' is not allowed"),
        ({"scratch": "$(mktemp -d)"}, "such as /local/$SLURM_JOB_ID or $TMPDIR"),
        ({"container": {"runtime": "docker", "image": "a"}}, "profile.yaml:5: container.runtime: "),
        ({"container": {"runtime": "pyxis", "image": "a", "mounts": ["/a,/b"]}}, "container.mounts[0]: "),
        ({"container": {"runtime": "pyxis", "image": "a"}, "storage": "/a b"}, "pyxis cannot mount /a b"),
        ({"container": {"runtime": "apptainer", "image": "a"}, "storage": "/a,b"}, "because of the ','"),
    ],
)
def test_a_wrong_slurm_profile_is_refused(submit, fields, message):
    refused = submit(profile_text(**fields), EIGHT, "--dry-run")
    assert (refused.status, refused.out) == (2, "")
    assert message in refused.err


def test_the_script_hands_awkward_text_to_the_job_unchanged(submit, run_script, tmp_path):
    profile = profile_text(
        **{"storage": AWKWARD, "modules": [AWKWARD], "setup": ["export SITE=ours"], "gpu_type": "e"},
        **{"partition": "a,b", "account": "c", "qos": "d", "directives": ["--exclusive"]},
        scratch=f"/{AWKWARD}/$SITE",
        env={"NOTE": AWKWARD, "PLAIN": "$HOME", "HF_HUB_OFFLINE": 0},
    )
    script = submit(profile, f"{EIGHT}name: {json.dumps(AWKWARD)}", "--dry-run").out
    started = int(time.time())
    variables, arguments = run_script(script, HAZESWEEP_JOB_START="1")

    order = json.loads(variables["HAZESWEEP_ORDER"])
    assert order["text"] == Path("tiny.yaml").read_text()
    assert order["out"] == str(tmp_path / AWKWARD / "runs" / AWKWARD)
    assert (variables["HF_HOME"], variables["SITE"]) == (str(tmp_path / AWKWARD / "weights"), "ours")
    assert [variables[name] for name in ("NOTE", "PLAIN", "HF_HUB_OFFLINE")] == [AWKWARD, "$HOME", "0"]
    assert started <= int(variables["HAZESWEEP_JOB_START"]) <= time.time()
    scratch = f"/{AWKWARD.replace('$$', '$')}/ours"
    assert (variables["HAZESWEEP_SCRATCH"], f"--scratch={scratch}" in arguments) == (scratch, True)
    assert Path("loaded").read_text() == f"{AWKWARD}\n"
    assert not list(tmp_path.rglob("pwned"))
    asked = {"--partition=a,b", "--account=c", "--qos=d", "--exclusive", "--gpus-per-node=e:4", "--requeue"}
    assert asked | {"--signal=B:USR1@300"} <= set(re.findall("#SBATCH (.*)", script))


@pytest.mark.parametrize("seed", range(10))
def test_scratch_is_expanded_as_pythons_templates_are(run_script, seed):
    pieces = ["$A/", "${A}", "${A_1}", "$$", "$(id)", "${A-x}", "`id`", "'", '"', "\\", " ", "*", "é", "$1"]
    scratch = "/" + "".join(random.Random(seed).choices(pieces, k=12))
    given = {"A": AWKWARD, "A_1": "* *"}
    variables, _ = run_script(script_for(scratch=scratch), **given)
    assert variables["HAZESWEEP_SCRATCH"] == Template(scratch).safe_substitute(given)


@pytest.mark.parametrize(
    ("fields", "asked"),
    [
        ({"gpu_option": "gres"}, ["--gres=gpu:4"]),
        (
            {"gpu_option": "gres", "gpu_type": "a100", "directives": ["--gres=tmp:9", "--gres gpumem:20g"]},
            ["--gres=gpu:a100:4,tmp:9,gpumem:20g"],
        ),
        ({"directives": ["--gres=tmp:9"]}, ["--gpus-per-node=4", "--gres=tmp:9"]),
    ],
)
def test_gpus_are_asked_for_once_and_hide_no_other_resource(fields, asked):
    assert re.findall("#SBATCH (--g.*)", script_for(**fields)) == asked


def test_sbatch_gets_the_sites_defaults_and_nothing_of_an_allocation(programs, tmp_path, monkeypatch):
    programs(sbatch="env -0 > variables; echo 7")
    kept = {"SBATCH_ACCOUNT", "SBATCH_RESERVATION", "SLURM_CONF", "WANDB_API_KEY"}
    overruled = {"SBATCH_PARTITION", "SBATCH_CONSTRAINT", "SLURM_CLUSTERS", "SBATCH_TIMELIMIT", "SBATCH_WAIT"}
    allocation = {"SLURM_JOB_ID", "SLURM_CPU_BIND", "SLURM_RESTART_COUNT", "SRUN_CPUS_PER_TASK", "TMPDIR"}
    for name in (names := kept | overruled | allocation):
        monkeypatch.setenv(name, "set")
    script = script_for(partition="gpu", directives=["--constraint a100", "--clusters=far"])
    assert slurm_client.submit(script, tmp_path) == "7"
    assert names & set(read_variables(tmp_path / "variables")) == kept


def test_a_job_on_another_cluster_is_watched_and_cancelled_there(programs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_CLUSTERS", "elsewhere")
    programs(
        sbatch="echo '7;far'",
        squeue="""case "$SLURM_CLUSTERS $*" in " --clusters=far "*)
            echo 'CLUSTER: far'; echo '70|RUNNING|1:00|n1|None'; echo '7|PENDING|1:00||Priority' ;; esac""",
        scancel='echo "$SLURM_CLUSTERS" "$@" >> cancelled',
    )
    job = slurm_client.submit(script_for(), tmp_path)
    assert (job, slurm_client.state(job, "name").detail) == ("7@far", "PENDING (Priority)")
    assert slurm_client.state("7", "name").phase == "ended"
    slurm_client.cancel(job, "name", 0)
    assert Path("cancelled").read_text().split() == ["--clusters=far", "--quiet", "7"]


def test_a_container_is_given_the_sweeps_paths_and_the_jobs_variables(submit, run_script, tiny_sources):
    profile = profile_text(container={"runtime": "apptainer", "image": "a.sif"}, storage="/s", env={"A": "b"})
    done = submit(profile, EIGHT, "--dry-run", "--out=/far/run", "--set=trial.weights=/weights/best.pt")
    assert f"container.image: {Path.cwd()}/a.sif cannot be seen" in done.err
    _, arguments = run_script(done.out)
    paths = ["/s", "/far/run", "/weights/best.pt", Path.cwd(), *(s["path"] for s in tiny_sources.values())]
    assert {"--variable=A", "--variable=HF_HOME", *(f"--mount={path}" for path in paths)} <= set(arguments)


@pytest.mark.parametrize(
    ("runtime", "image", "is_file"),
    [
        ("apptainer", "images/a.sif", True),
        ("apptainer", "docker://ours/a", False),
        ("pyxis", "images/a.sqsh", True),
        ("pyxis", "nvcr.io#ours/a:1", False),
    ],
)
def test_an_image_file_is_found_from_the_profile(tmp_path, runtime, image, is_file):
    (path := tmp_path / "profile.yaml").write_text(
        profile_text(container={"runtime": runtime, "image": image})
    )
    assert read_profile(path).container.image == (str(tmp_path / image) if is_file else image)


def test_pyxis_is_told_which_variables_outrank_the_images():
    container = Container(runtime="pyxis", image="a", mounts=["/b:/c:ro"])
    launch = container.launch(["python"], ["/data"], {"HF_HOME": "/weights"}, gpus=1)
    assert launch.srun_options == [
        *("--container-image=a", "--container-mounts=/data:/data,/b:/c:ro"),
        *(f"--container-workdir={Path.cwd()}", "--container-env=PYTHONNOUSERSITE,HF_HOME"),
        "--no-container-remap-root",
    ]
