"""Reads a cluster profile."""

import logging
import os

from cluster.profiles import PROFILES, Profile
from cluster.slurm.container import Container
from cluster.slurm.profile import SlurmProfile
from data_shards.common.validation import validated
from data_shards.errors import InputError, unknown
from sweeps.config.located_file import LocatedFile

_REMEDY = 'a cluster profile is a mapping like {kind: slurm, nodes: 2, gpus_per_node: 4, time: "12:00:00"}.'

logger = logging.getLogger(__name__)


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
        if isinstance(profile, SlurmProfile) and profile.container:
            _locate_image(file, profile.container)
    return profile


def _locate_image(file: LocatedFile, container: Container) -> None:
    image = container.image
    # Pyxis takes anything that does not begin like a path for a name in a registry.
    is_pyxis_file = image.startswith((".", "/", "~")) or image.endswith((".sqsh", ".squashfs"))
    if is_pyxis_file if container.runtime == "pyxis" else "://" not in image:
        container.image = file.locate(image)
        if not os.access(container.image, os.F_OK):
            logger.warning("%s: container.image: %s cannot be seen from here.", file.path, container.image)
