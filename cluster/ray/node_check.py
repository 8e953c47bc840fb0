"""Checks that every node sees the same storage, runs the same versions and has usable GPUs."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cluster.common.errors import ClusterError
from cluster.ray.joined import working_nodes

ANSWER_SECONDS = 300


def check_nodes(folder: Path, paths: Sequence[str], versions: Mapping[str, str]) -> None:
    """Every node must share `folder` and be able to write there, read `paths`, and have these packages."""
    paths, versions = list(paths), dict(versions)

    # Ray pickles a nested function by value, so this runs even on a node that lacks hazesweep.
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

    with tempfile.NamedTemporaryFile(dir=folder, prefix=".marker-") as marker:
        found = _ask(working_nodes(), faults, marker.name)
    if problems := "".join(f"  {host} {fault}\n" for host, fault in found):
        raise ClusterError(
            f"no trial was started, because the nodes differ:\n{problems}"
            "Keep the data and the run folder on storage that all nodes share (a profile's `storage`), "
            "and install the same packages on all."
        )


def check_gpu_nodes(problem: Callable[[], str | None]) -> None:
    """Call `problem` on every node that has GPUs. If any gives a message, raise one error for them all."""
    nodes = [node for node in working_nodes() if node["Resources"].get("GPU")]
    hosts: dict[str, list[str]] = {}
    for host, fault in _ask(nodes, lambda: [message] if (message := problem()) else []):
        hosts.setdefault(fault, []).append(host)
    if hosts:
        lines = (f"On {', '.join(sorted(names))}: {fault}" for fault, names in hosts.items())
        raise ClusterError("no trial was started, because a GPU cannot be used.\n" + "\n".join(lines))


def on_node(node: Mapping[str, Any]) -> NodeAffinitySchedulingStrategy:
    """Places a task or an actor on this entry of `ray.nodes()`."""
    return NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)


def _ask(
    nodes: Sequence[Mapping[str, Any]], faults: Callable[..., list[str]], *arguments: str
) -> list[tuple[str, str]]:
    """Run `faults` on all these nodes at once, and return each fault with its node's host name."""
    task = ray.remote(num_cpus=0, max_calls=1)(faults)  # The process ends, and frees what it imported.
    answers = [task.options(scheduling_strategy=on_node(node)).remote(*arguments) for node in nodes]
    problems = []
    for node, answer in zip(nodes, answers, strict=True):
        try:
            found = ray.get(answer, timeout=ANSWER_SECONDS)
        except ray.exceptions.RayError as error:
            found = [f"could not run a task ({error})"]
        problems += [(node["NodeManagerHostname"], fault) for fault in found]
    return problems
