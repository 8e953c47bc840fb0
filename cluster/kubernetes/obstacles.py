"""Why a job's pods are not starting, in the words of Kubernetes' own conditions and events."""

from collections.abc import Collection, Iterator, Sequence

from cluster.kubernetes.manifests import ROLE_LABEL, Manifest

# A container that waits for one of these is starting normally, or an event says why it is not.
_STARTING = ("ContainerCreating", "PodInitializing")


def pod_obstacles(pods: Sequence[Manifest], warnings: Sequence[Manifest]) -> list[str]:
    """One line for each different reason. `warnings` are the namespace's events of that type."""
    lines = []
    for pod in pods:
        found = list(_in_status(pod["status"]))
        if not found and pod["status"]["phase"] == "Pending":
            found = latest_warning(warnings, [pod["metadata"]["name"]]) or ["Pending"]
        lines += [f"{pod['metadata']['labels'][ROLE_LABEL]} pod: {words}" for words in found]
    return list(dict.fromkeys(lines))


def latest_warning(warnings: Sequence[Manifest], names: Collection[str]) -> list[str]:
    """The latest warning about an object with one of these names, if there is any."""
    about = [event for event in warnings if event["involvedObject"].get("name") in names]
    return [_words(event) for event in sorted(about, key=last_seen)[-1:]]


def last_seen(event: Manifest) -> str:
    """The time, as text that sorts. Each of Kubernetes' two event APIs has its own fields for it."""
    repeated = (event.get("series") or {}).get("lastObservedTime")
    return str(repeated or event.get("lastTimestamp") or event["metadata"]["creationTimestamp"])


def _in_status(status: Manifest) -> Iterator[str]:
    for condition in status.get("conditions", []):
        if (condition["type"], condition["status"]) == ("PodScheduled", "False"):
            yield _words(condition)
    for container in [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]:
        if (waiting := container["state"].get("waiting")) and waiting.get("reason") not in _STARTING:
            # After a crash, the last exit says more than the wait for the next start does.
            ended = container.get("lastState", {}).get("terminated")
            cause = f" (last exit: {ended.get('reason')}, status {ended['exitCode']})" if ended else ""
            yield _words(waiting) + cause


def _words(report: Manifest) -> str:
    return ": ".join(filter(None, [report.get("reason"), " ".join(report.get("message", "").split())]))
