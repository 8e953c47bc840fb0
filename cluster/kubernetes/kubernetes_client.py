"""Creating, watching and removing a RayJob, through the user's own kubectl and its credentials."""

import json
import secrets
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import IO, Any

from cluster.common.errors import ClusterError
from cluster.common.submitted_job import QueueState, call
from cluster.kubernetes.manifests import JOB_LABEL, Manifest, pods_of, reader_pod
from cluster.kubernetes.obstacles import last_seen, latest_warning, pod_obstacles
from cluster.kubernetes.profile import CONTAINER, KubernetesProfile

POD_SECONDS = 600
_ENDED = ("Complete", "Failed", "ValidationFailed")


class Kubernetes:
    def __init__(self, profile: KubernetesProfile, uid: str | None = None) -> None:
        """Given the `uid` of a RayJob, another job that has since taken its name is never seen or touched."""
        self._profile, self._uid = profile, uid

    def pinned(self) -> KubernetesProfile:
        """The profile with kubectl's current context and namespace, so the job is found if they change."""
        view = json.loads(self._kubectl("config", "view", "--minify", "--output=json"))["contexts"][0]
        namespace = self._profile.namespace or view["context"].get("namespace", "default")
        return self._profile.model_copy(update={"context": view["name"], "namespace": namespace})

    def submit(self, job: Manifest) -> str:
        """Create the RayJob, replacing an ended one of the same name, and return its uid."""
        # Without the claim, pods would stay pending with no error.
        self._kubectl("get", "persistentvolumeclaim", self._profile.volume_claim)
        # The server validates a pod only when the operator creates it, and the user never sees that error.
        for pod in pods_of(job):
            self._create(pod, "--dry-run=server")
        name = job["metadata"]["name"]
        if (earlier := self.state(name)).phase != "ended":
            raise ClusterError(
                f"job {name} is already {earlier.phase} for this run folder on the claim "
                f"{self._profile.volume_claim}, and may be someone else's. Wait for it, or name another run "
                "folder with --out."
            )
        self.remove(name)
        return self._create(job, "--output=jsonpath={.metadata.uid}")

    def state(self, name: str) -> QueueState:
        if not (job := self._job(name)):
            return QueueState(job=name, phase="ended", detail="no longer on the cluster")
        status = job.get("status", {})
        word = status.get("jobDeploymentStatus") or "New"
        words = [word, status.get("jobStatus"), status.get("reason"), status.get("message")]
        state = QueueState(
            job=name,
            phase="ended" if word in _ENDED else "running" if word == "Running" else "queued",
            detail=", ".join(filter(None, words)),
            succeeded=status.get("jobStatus") == "SUCCEEDED",
        )
        if state.phase == "running" and "startTime" in status:
            spent = datetime.now(UTC) - datetime.fromisoformat(status["startTime"])
            state.seconds_left = max(0, job["spec"]["activeDeadlineSeconds"] - spent.total_seconds())
        if state.phase != "ended":
            state.detail = "\n  ".join([state.detail, *self._obstacles(job)])
        return state

    def remove(self, name: str) -> None:
        """Delete the RayJob, and with it its pods."""
        if self._job(name):
            self._kubectl("delete", "rayjob", name, "--ignore-not-found")

    def run_on_head(self, name: str, command: Sequence[str]) -> str | None:
        """Run a command in the job's head pod and return its output, or None if no head is running."""
        if not (cluster := self._job(name).get("status", {}).get("rayClusterName")):
            return None
        selector = f"--selector=ray.io/cluster={cluster},ray.io/node-type=head"
        running = "--field-selector=status.phase=Running"
        pods = self._kubectl("get", "pods", selector, running, "--output=name").split()
        return self._kubectl("exec", pods[0], f"--container={CONTAINER}", "--", *command) if pods else None

    def read_storage(self, command: Sequence[str], into: IO[bytes]) -> None:
        """Run a command in a temporary pod that mounts the claim and has no GPU."""
        name = f"hz-reader-{secrets.token_hex(4)}"
        self._create(reader_pod(self._profile, name))
        try:
            self._wait_until_ready(name)
            self._kubectl("exec", f"pod/{name}", "--", *command, into=into)
        finally:
            self._kubectl("delete", "pod", name, "--ignore-not-found", "--wait=false")

    def _wait_until_ready(self, reader: str) -> None:
        try:
            self._kubectl("wait", f"pod/{reader}", "--for=condition=Ready", f"--timeout={POD_SECONDS}s")
        except ClusterError as error:
            reasons = pod_obstacles(self._pods(reader), self._warnings())
            raise ClusterError("\n".join([str(error), *reasons])) from None

    def _obstacles(self, job: Manifest) -> list[str]:
        """Why the job's pods are not starting, if they are not."""
        name, status = job["metadata"]["name"], job.get("status", {})
        if not status.get("jobDeploymentStatus"):
            return ["Waiting for the KubeRay operator, which must be installed and watch this namespace."]
        pods = self._pods(name)
        if status.get("jobStatus") == "RUNNING":
            return pod_obstacles(pods, [])
        # An event outlives its job, and the next job for the same run folder has the same name.
        since = status.get("startTime") or job["metadata"]["creationTimestamp"]
        warnings = [event for event in self._warnings() if last_seen(event) >= since]
        # A pod that a quota or a policy refused does not exist. Only its owner has a warning.
        wanted = 1 + self._profile.nodes + (status["jobDeploymentStatus"] == "Running")
        owners = [name, status.get("rayClusterName", name)] if len(pods) < wanted else []
        return latest_warning(warnings, owners) + pod_obstacles(pods, warnings)

    def _pods(self, job: str) -> list[Manifest]:
        pods = self._visible("pods", f"--selector={JOB_LABEL}={job}")
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def _warnings(self) -> list[Manifest]:
        # A pod's condition says the same as FailedScheduling, and is withdrawn once the pod has a node.
        return self._visible("events", "--field-selector=type=Warning,reason!=FailedScheduling")

    def _visible(self, *query: str) -> list[Manifest]:
        # A user who may not list these must still be able to watch and cancel the job.
        with suppress(ClusterError):
            return list(json.loads(self._kubectl("get", *query, "--output=json"))["items"])
        return []

    def _job(self, name: str) -> Manifest:
        job = json.loads(self._kubectl("get", "rayjob", name, "--ignore-not-found", "--output=json") or "{}")
        return dict(job) if job and self._uid in (None, job["metadata"]["uid"]) else {}

    def _create(self, manifest: Manifest, *options: str) -> str:
        text = json.dumps(manifest)
        return self._kubectl("create", "--validate=strict", "--filename=-", *options, given=text)

    def _kubectl(self, *arguments: str, **options: Any) -> str:
        where = {"context": self._profile.context, "namespace": self._profile.namespace}
        flags = [f"--{flag}={value}" for flag, value in where.items() if value]
        return call("kubectl", *flags, *arguments, **options)
