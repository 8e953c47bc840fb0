"""A sweep packed for submission, and the paths that it uses on the cluster."""

import json
import os
from pathlib import Path, PurePosixPath
from typing import Final, Literal, Self

from pydantic import BaseModel, ValidationError

from cluster.kubernetes.manifests import POD_VARIABLES
from cluster.kubernetes.profile import KubernetesProfile
from cluster.kubernetes.stop_request import FOLDER_VARIABLE
from cluster.profiles import Profile
from cluster.ray.privacy import private_variables
from data_shards.common.plugins.code import Code
from data_shards.errors import InputError
from sweeps.config.sweep_file import SweepFile

VARIABLE: Final = "HAZESWEEP_ORDER"
# Linux takes 128 KiB in one environment variable, so a submission is cut into pieces.
VARIABLES: Final = (VARIABLE, f"{VARIABLE}_2", f"{VARIABLE}_3")
PIECE_BYTES = 120 * 1024


class Submission(BaseModel):
    """Holds the sweep file's text and its plugins, so that later edits cannot change a queued job."""

    format: Literal[1] = 1
    path: Path
    text: str
    overrides: list[str]
    out: Path
    shards: Path | None
    code: str
    """The plugins' source files, compressed."""
    worker_pods: int = 0
    """The number of Ray workers that a Kubernetes job has. It is 0 on Slurm."""

    def file(self) -> SweepFile:
        return SweepFile(self.path, self.overrides, self.text.encode(), Code.unpacked(self.code))

    def variables(self) -> dict[str, str]:
        # Escape dollar signs, so that neither a shell nor the kubelet expands part of it as a variable.
        text = json.dumps(self.model_dump(mode="json")).replace("$", r"\u0024")
        if len(text) > len(VARIABLES) * PIECE_BYTES:
            raise InputError(
                f"{self.path.name} is too long to submit. With its compressed plugins, it must be under "
                "350 KiB. Install large packages on the nodes instead."
            )
        return {name: text[at * PIECE_BYTES :][:PIECE_BYTES] for at, name in enumerate(VARIABLES)}

    @classmethod
    def received(cls) -> Self:
        try:
            return cls.model_validate_json("".join(os.environ.get(name, "") for name in VARIABLES))
        except ValidationError:
            raise InputError(
                f"{VARIABLE} is unset, or is from another version. Use `hazesweep submit`, with the same "
                "hazesweep here as on the cluster."
            ) from None


def storage(profile: Profile) -> Path | None:
    folder = profile.mount_path if isinstance(profile, KubernetesProfile) else profile.storage
    return Path(folder) if folder else None


def shards_folder(profile: Profile) -> Path | None:
    return (folder := storage(profile)) and folder / "shards"


def run_folder(profile: Profile, name: str, out: str | os.PathLike[str] | None) -> Path:
    """The run folder on this machine. For Kubernetes, it only points to the real one until `pull`."""
    parent = "" if isinstance(profile, KubernetesProfile) else profile.storage or ""
    return Path(out or Path(parent, "runs", name))


def make_submission(file: SweepFile, profile: Profile, out: Path) -> Submission:
    path, out = file.folder.resolve() / file.path.name, out.resolve()
    if isinstance(profile, KubernetesProfile):
        # Unless this machine has the claim mounted too, assume that the sweep file is in the claim's root.
        claim = PurePosixPath(profile.mount_path)
        path = path if path.is_relative_to(claim) else Path(claim, path.name)
        out = out if out.is_relative_to(claim) else Path(claim, "runs", out.name)
    try:
        text = file.content.decode()
    except UnicodeDecodeError:
        raise InputError(f"{file.path} is not UTF-8. Save it as UTF-8.") from None
    return Submission(
        path=path,
        text=text,
        overrides=file.overrides,
        out=out,
        shards=shards_folder(profile),
        code=file.code.packed(),
    )


def node_variables(profile: Profile) -> dict[str, str]:
    variables = {"HAZESWEEP_SCRATCH": profile.scratch} if profile.scratch else {}
    if folder := storage(profile):
        variables |= {"HF_HOME": str(folder / "weights"), "HF_HUB_CACHE": str(folder / "weights" / "hub")}
        variables["TORCH_HOME"] = str(folder / "weights" / "torch")
    return variables


def refuse_reserved_variables(profile: Profile) -> None:
    """Refuse a name in the profile's `env` that hazesweep itself sets."""
    reserved = {
        *VARIABLES,
        "HAZESWEEP_JOB_START",
        "RAY_ADDRESS",
        *node_variables(profile),
        *private_variables("", one_machine=False),
    }
    if isinstance(profile, KubernetesProfile):
        reserved |= {*POD_VARIABLES, FOLDER_VARIABLE, "RAY_CLUSTER_NAME"}
    for name in profile.env:
        if name in reserved:
            raise InputError(f"hazesweep sets {name} itself. Remove it.", ("env", name))
