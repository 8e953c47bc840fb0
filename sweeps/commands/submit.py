import io
import logging
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from pydantic import BaseModel
from ruamel.yaml import YAML

from cluster.common.submitted_job import BatchJob, job_name
from cluster.kubernetes.kubernetes_client import Kubernetes
from cluster.kubernetes.manifests import ray_job
from cluster.kubernetes.profile import KubernetesProfile
from cluster.kubernetes.stop_request import FOLDER_VARIABLE
from cluster.profiles import Profile
from cluster.slurm import slurm_client
from cluster.slurm.profile import SlurmProfile
from data_shards.common.progress import Progress, silent
from data_shards.errors import InputError
from sweeps.common.paths import PathLike
from sweeps.config.located_file import LocatedFile
from sweeps.config.profile_file import read_profile
from sweeps.config.sweep_file import SweepFile
from sweeps.record.writer import locked
from sweeps.submission import request
from sweeps.submission.receipt import CLUSTER_FOLDER, Receipt, live_driver, read_receipt, unlock_advice
from sweeps.submission.request import Submission
from sweeps.submission.used_paths import used_paths

logger = logging.getLogger(__name__)


class Submitted(BaseModel):
    kind: str
    job: str | None
    """The cluster's id for the job, or None after a dry run."""
    out: str
    """The run folder, which `status`, `cancel` and `pull` take."""
    nodes: int
    gpus_per_node: int
    text: str
    """The batch script or the manifest."""


def submit(
    sweep: PathLike,
    cluster: PathLike,
    out: PathLike | None = None,
    overrides: Sequence[str] = (),
    dry_run: bool = False,
    progress: Progress = silent,
) -> Submitted:
    """Start or continue the sweep file `sweep` on the cluster that the profile file `cluster` describes.

    `out` is the run folder, by default `runs/<name>` on the cluster's storage. `overrides` are like
    `trial.steps=100`. A `dry_run` only returns the script or manifest, and contacts and writes nothing.
    """
    file, profile = SweepFile(sweep, overrides), read_profile(cluster)
    folder = request.run_folder(profile, file.sweep.name, out)
    submission = request.make_submission(file, profile, folder)
    with LocatedFile(cluster, "").located():
        request.refuse_reserved_variables(profile)
    if not dry_run:
        _refuse_a_second_job(folder)
    profile = _request(file, profile, submission, dry_run, progress)
    variables = profile.env | request.node_variables(profile)
    if isinstance(profile, SlurmProfile):
        name = job_name(file.sweep.name, str(submission.out))
        variables |= submission.variables()
        command = [sys.executable, "-P", "-m", "sweeps", "run-submitted"]
        # All that the trials need is on the storage by now.
        variables.setdefault("HF_HUB_OFFLINE", "1")
        text = slurm_client.batch_script(
            profile, BatchJob(name, command, variables), used_paths(file, submission)
        )
    else:
        name = _ray_job_name(profile, submission.out)
        submission.worker_pods = profile.nodes
        variables |= {FOLDER_VARIABLE: str(submission.out / CLUSTER_FOLDER), **submission.variables()}
        manifest = ray_job(profile, BatchJob(name, ["hazesweep", "run-submitted"], variables))
        text = _as_yaml(manifest)
    job = uid = None
    if not dry_run:
        notes = folder / CLUSTER_FOLDER
        with locked(notes):
            _refuse_a_second_job(folder)
            if isinstance(profile, SlurmProfile):
                (notes / "job.sh").write_text(text)
                job = slurm_client.submit(text, notes)
            else:
                (notes / "job.yaml").write_text(text)
                profile, job = Kubernetes(profile).pinned(), name
                uid = Kubernetes(profile).submit(manifest)
            sweep_name, remote = file.sweep.name, str(submission.out)
            Receipt(sweep=sweep_name, name=name, job=job, uid=uid, out=remote, profile=profile).save(folder)
    size = profile.model_dump(include={"kind", "nodes", "gpus_per_node"})
    return Submitted(job=job, out=str(folder), text=text, **size)


def _ray_job_name(profile: KubernetesProfile, out: Path) -> str:
    """Two jobs have the same name only if they would write the same folder of the same claim."""
    return job_name(out.name, str(profile.volume_claim / out.relative_to(profile.mount_path)))


def _refuse_a_second_job(folder: Path) -> None:
    remedy = "Wait for it, stop it with `hazesweep cancel`, or name another run folder with --out."
    if (earlier := read_receipt(folder)) and (state := earlier.state()).phase != "ended":
        raise InputError(f"job {state.job} is already {state.phase} for {folder}. {remedy}")
    if driver := live_driver(folder):
        remedy += unlock_advice(folder, driver)
        raise InputError(f"a sweep is already running in {folder}, on {driver.host}. {remedy}")


def _request(
    file: SweepFile, profile: Profile, submission: Submission, dry_run: bool, progress: Progress
) -> Profile:
    """Validate the sweep, prepare its data and weights, and shrink the profile to what it can use."""
    from sweeps.planning.allocation import smallest_request
    from sweeps.planning.continuation import earlier_record
    from sweeps.planning.plan import count_trials, make_plan
    from sweeps.planning.pretrained import fetching_for, hub_offline

    if dry_run or isinstance(profile, KubernetesProfile):
        file.folder = submission.path.parent
        with hub_offline() if dry_run else nullcontext():
            trials = count_trials(file, profile.all_nodes)
    else:
        with fetching_for(profile):
            shards = request.shards_folder(profile)
            plan = make_plan(file, submission.out, progress, cluster=profile.all_nodes, shards=shards)
            earlier_record(plan)
        trials = plan.search.planned * len(plan.search.seeds)
    smallest = smallest_request(profile, file.sweep.resources, trials)
    if (smallest.nodes, smallest.gpus_per_node) != (profile.nodes, profile.gpus_per_node):
        message = "Requesting only %d node(s) with %d GPU(s) each, because the sweep can use no more."
        logger.info(message, smallest.nodes, smallest.gpus_per_node)
    return smallest


def _as_yaml(manifest: object) -> str:
    yaml, text = YAML(), io.StringIO()
    # kubectl reads YAML 1.1, in which a label like `yes` needs quotes.
    yaml.version, yaml.width = (1, 1), 2**20
    yaml.representer.ignore_aliases = lambda _: True
    yaml.dump(manifest, text)
    return text.getvalue().partition("---\n")[2]
