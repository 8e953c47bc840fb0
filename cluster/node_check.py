"""Before any work starts: does every node see the same storage, and run the same versions?"""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cluster.errors import ClusterError
from cluster.joined import working_nodes

ANSWER_SECONDS = 300


def check_nodes(folder: Path, paths: Sequence[str], versions: Mapping[str, str]) -> None:
    """Every node must share `folder` and be able to write there, read `paths`, and have these packages."""
    paths, versions = list(paths), dict(versions)

    # Nested, so that it travels by value and can also report that this very package is missing.
    def faults(marker: str) -> list[str]:
        import os
        from importlib.metadata import PackageNotFoundError, version

        found = [f"cannot read {path}" for path in paths if not os.access(path, os.R_OK)]
        if not os.access(marker, os.F_OK):
            found.append(f"does not share {folder}")
        elif not os.access(folder, os.W_OK):
            found.append(f"cannot write in {folder}")
        for package, ours in versions.items():
            try:
                theirs = version(package)
            except PackageNotFoundError:
                found.append(f"lacks {package}")
                continue
            # A head without GPUs may have the CPU build of the same release.
            if theirs.partition("+")[0] != ours.partition("+")[0]:
                found.append(f"has {package} {theirs}, not {ours}")
        return found

    problems = []
    with tempfile.NamedTemporaryFile(dir=folder, prefix=".marker-") as marker:
        task = ray.remote(num_cpus=0)(faults)
        asked = [
            (node, task.options(scheduling_strategy=_on(node["NodeID"])).remote(marker.name))
            for node in working_nodes()
        ]
        for node, answer in asked:
            try:
                found = ray.get(answer, timeout=ANSWER_SECONDS)
            except ray.exceptions.RayError as error:
                found = [f"could not run a task ({error})"]
            problems += [f"  {node['NodeManagerHostname']} {fault}" for fault in found]
    if problems:
        raise ClusterError(
            "no trial was started, because the nodes differ:\n" + "\n".join(problems) + "\n"
            "Keep the data and the run folder on storage that all nodes share (a profile's `storage`), "
            "and install the same packages on all."
        )


def _on(node: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node, soft=False)
