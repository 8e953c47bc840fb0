"""Reads a cluster profile."""

import os

from cluster.profiles import PROFILES, Profile
from cluster.slurm.profile import SlurmProfile
from data_shards.common.validation import validated
from data_shards.errors import InputError, unknown
from sweeps.config.located_file import LocatedFile

_REMEDY = 'a cluster profile is a mapping like {kind: slurm, nodes: 2, gpus_per_node: 4, time: "12:00:00"}.'


def read_profile(path: str | os.PathLike[str]) -> Profile:
    file = LocatedFile(path, _REMEDY)
    with file.located():
        if not file.written.get("kind"):
            raise InputError(f"this field is required; {_REMEDY}", ("kind",))
        if (kind := str(file.written["kind"])) not in PROFILES:
            raise unknown("kind of cluster", kind, PROFILES, ("kind",))
        profile = validated(PROFILES[kind], file.written)
        if isinstance(profile, SlurmProfile) and profile.storage:
            if "://" in profile.storage:
                raise InputError("runs need a folder that all nodes mount. Give its path.", ("storage",))
            profile.storage = file.locate(profile.storage)
    return profile
