"""Jobs inside containers: a real Apptainer, and a stand-in for Pyxis."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.cluster.support import AWKWARD, wait_for
from tests.clusters_real.api_server import TOOLS
from tests.clusters_real.namespaces import PROGRAMS, require
from tests.clusters_real.slurm_stand_in import seen_by_stand_in, submit_stand_in
from tests.clusters_real.slurm_sweep import SPANNING, Sweep, job_processes, trainers

pytestmark = pytest.mark.timeout(3600)

APPTAINER = shutil.which("apptainer", path=TOOLS)
DEFINITION = f"""Bootstrap: scratch

%setup
    cd "$APPTAINER_ROOTFS"
    mkdir -p usr image
    for name in bin sbin lib lib64; do ln -s usr/$name $name; done
    touch etc/passwd etc/group
    printf '#!/bin/sh\\nexec {sys.executable} "$@"\\n' > image/python
    chmod 755 . image/python

%environment
    export TEXT=the-images HF_HOME=/the-images
"""
# Pyxis adds options to srun. This notes them, and gives the real srun the rest.
SRUN = """#!/bin/bash
for word in "$@"; do
  case $word in --*container-*) echo "$word" >> "$(dirname "$0")/options" ;; *) rest+=("$word") ;; esac
done
exec {srun} "${{rest[@]}}"
"""


@pytest.fixture
def image(slurm):
    """An image in the form of a folder, with its own Python command and variables. The rest is mounted."""
    require("apptainer", path=TOOLS)
    (folder := slurm.new_folder()).joinpath("image.def").write_text(DEFINITION)
    slurm.run(APPTAINER, "build", "--sandbox", "image", "image.def", cwd=folder, as_root=True)
    return folder / "image"


def test_a_sweep_trains_inside_apptainer_on_both_nodes_and_saves_when_cancelled(slurm, tiny_sources, image):
    mounts = ["/usr", "/etc/alternatives", *(f"{path}:{path}:ro" for path in PROGRAMS)]
    container = {"runtime": "apptainer", "image": str(image), "python": "/image/python", "mounts": mounts}
    profile = {
        "container": container,
        "env": {"TEXT": AWKWARD},
        "setup": [f"PATH=$PATH:{Path(APPTAINER).parent}"],
    }
    sweep = Sweep(slurm, tiny_sources, SPANNING, 10**6, scratch="$HOME/job-$SLURM_JOB_ID", **profile).submit()
    sweep.wait_until_training()
    for host in ("n1", "n2"):
        [rank] = trainers(slurm, host)
        assert Path(f"/proc/{rank.pid}/root/image/python").exists()
        [raylet] = [each.environ() for each in job_processes(slurm, host) if each.name() == "raylet"]
        assert (raylet["TEXT"], raylet["HF_HOME"]) == (AWKWARD, f"{sweep.folder}/shared/weights")
    assert list(slurm.home.glob(f"job-{sweep.job}/hazesweep-images-*"))

    sweep.ask("cancel", sweep.out)
    assert sweep.wait_until_ended() == ["CANCELLED", "0"]
    assert '"status":"paused"' in (sweep.out / "log.jsonl").read_text()
    assert not list(slurm.home.rglob("pwned"))
    wait_for(lambda: not job_processes(slurm, "n1") + job_processes(slurm, "n2"))


def test_with_pyxis_the_command_is_a_step_that_is_warned_and_requeued(slurm):
    (srun := slurm.new_folder() / "srun").write_text(SRUN.format(srun=shutil.which("srun")))
    srun.chmod(0o755)
    container = {"runtime": "pyxis", "image": "nvcr.io#ours/hazesweep:1", "python": sys.executable}
    job, log = submit_stand_in(slurm, setup=[f"PATH={srun.parent}:$PATH"], container=container)
    assert seen_by_stand_in(log) == [None, "yes", AWKWARD, {"n1": [3, 1, "0"], "n2": [3, 1, "0"]}]
    options = (srun.parent / "options").read_text().splitlines()
    assert options.count("--container-image=nvcr.io#ours/hazesweep:1") == 3  # Two nodes, and the command.
    assert options.count("--container-mounts=/tmp:/tmp") == 3

    slurm.run("scancel", "--batch", "--signal=USR1", job)
    wait_for(lambda: slurm.job(job)[1] == "1", log)
    assert log().index("saved") < log().index("Requeueing.")
