"""Creating, watching and removing a RayJob, through the user's own kubectl and its credentials."""

import json
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import IO, Any

from cluster.common.submitted_job import QueueState, call
from cluster.kubernetes.manifests import Manifest, reader_pod
from cluster.kubernetes.profile import KubernetesProfile

POD_SECONDS = 600
_ENDED = ("Complete", "Failed", "ValidationFailed")


class Kubernetes:
    def __init__(self, profile: KubernetesProfile) -> None:
        self._profile = profile

    def pinned(self) -> KubernetesProfile:
        """The profile with kubectl's current context and namespace, so the job is found if they change."""
        view = json.loads(self._kubectl("config", "view", "--minify", "--output=json"))["contexts"][0]
        namespace = self._profile.namespace or view["context"].get("namespace", "default")
        return self._profile.model_copy(update={"context": view["name"], "namespace": namespace})

    def submit(self, job: Manifest) -> None:
        """Create the RayJob, replacing an ended one of the same name."""
        # Without the claim, pods would stay pending with no error.
        self._kubectl("get", "persistentvolumeclaim", self._profile.volume_claim)
        # The server validates a pod only when the operator creates it, and the user never sees that error.
        template = job["spec"]["rayClusterSpec"]["workerGroupSpecs"][0]["template"]
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": job["metadata"], "spec": template["spec"]}
        self._create(pod, "--dry-run=server")
        if self.state(job["metadata"]["name"]).phase == "ended":
            self.remove(job["metadata"]["name"])
        self._create(job)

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
        return state

    def remove(self, name: str) -> None:
        """Delete the RayJob, and with it its pods."""
        self._kubectl("delete", "rayjob", name, "--ignore-not-found")

    def run_on_head(self, name: str, command: Sequence[str]) -> str | None:
        """Run a command in the job's head pod and return its output, or None if no head is running."""
        cluster = self._job(name).get("status", {}).get("rayClusterName")
        selector = f"--selector=ray.io/cluster={cluster},ray.io/node-type=head"
        running = "--field-selector=status.phase=Running"
        pods = self._kubectl("get", "pods", selector, running, "--output=name").split()
        return self._kubectl("exec", pods[0], "--container=ray", "--", *command) if pods else None

    def read_storage(self, command: Sequence[str], into: IO[bytes]) -> None:
        """Run a command in a temporary pod that mounts the claim and has no GPU."""
        name = f"hz-reader-{secrets.token_hex(4)}"
        self._create(reader_pod(self._profile, name))
        try:
            self._kubectl("wait", f"pod/{name}", "--for=condition=Ready", f"--timeout={POD_SECONDS}s")
            self._kubectl("exec", f"pod/{name}", "--", *command, into=into)
        finally:
            self._kubectl("delete", "pod", name, "--ignore-not-found", "--wait=false")

    def _job(self, name: str) -> Manifest:
        found = self._kubectl("get", "rayjob", name, "--ignore-not-found", "--output=json")
        return dict(json.loads(found or "{}"))

    def _create(self, manifest: Manifest, *options: str) -> None:
        self._kubectl("create", "--validate=strict", "--filename=-", *options, given=json.dumps(manifest))

    def _kubectl(self, *arguments: str, **options: Any) -> str:
        where = {"context": self._profile.context, "namespace": self._profile.namespace}
        flags = [f"--{flag}={value}" for flag, value in where.items() if value]
        return call("kubectl", *flags, *arguments, **options)
