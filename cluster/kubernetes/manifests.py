"""The Kubernetes objects that we create, for KubeRay 1.5.1 or later."""

import shlex
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from cluster.common.machine import Node
from cluster.common.profile import seconds
from cluster.common.submitted_job import BatchJob
from cluster.kubernetes import stop_request
from cluster.kubernetes.merging import merged
from cluster.kubernetes.profile import CONTAINER, KubernetesProfile
from cluster.ray.privacy import OBJECT_STORE_BYTES

Manifest = dict[str, Any]

HOME = "/home/hazesweep"
USER_ID = 1000
HEAD = Node(cpus=2, gpus=0, memory=8 * 2**30)
READER_SECONDS = 3600
GRACE_SECONDS = 120
"""How long a deleted pod may take to save its trials and stop Ray."""
JOB_LABEL = "hazesweep/job"
ROLE_LABEL = "hazesweep/role"
POD_VARIABLES = {
    "HOME": HOME,
    # Libraries ask for the user's name, and a user id that a site chooses has none in the image.
    "USER": "hazesweep",
    # KubeRay needs the dashboard, which sends one report to say that usage reports are off.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "nowhere",
    "RAY_TMPDIR": "/tmp/scratch",
    "RAY_worker_niceness": "0",
    # When a RayJob is deleted, the operator has Ray stop the driver. By default, Ray kills it after 3 s.
    "RAY_JOB_STOP_WAIT_TIME_S": str(GRACE_SECONDS),
}
_SMALL = {"cpu": "500m", "memory": "1Gi"}
# The dashboard probes the cloud metadata addresses unless this file is in its home.
_NO_PROBES = "ray_bootstrap_config.yaml"
_NO_PROBES_ANNOTATION = "hazesweep/no-probes"


def ray_job(profile: KubernetesProfile, job: BatchJob) -> Manifest:
    head = _ray_pod(profile, job, HEAD)
    if profile.wandb_secret:
        secret = {"secretKeyRef": {"name": profile.wandb_secret, "key": "WANDB_API_KEY"}}
        head = merged(head, {"containers": [{"env": [{"name": "WANDB_API_KEY", "valueFrom": secret}]}]})
    worker = _ray_pod(profile, job, profile.node)
    if profile.node_selector:
        worker["nodeSelector"] = profile.node_selector
    workers = {
        "groupName": "workers",
        **dict.fromkeys(["replicas", "minReplicas", "maxReplicas"], profile.nodes),
        "rayStartParams": _start_options(profile.node.cpus, profile.node.gpus),
        "template": _template(profile, job.name, "worker", worker),
    }
    queue = {"kueue.x-k8s.io/queue-name": profile.queue} if profile.queue else {}
    return {
        "apiVersion": "ray.io/v1",
        "kind": "RayJob",
        "metadata": _place(profile, job.name) | {"labels": _labels(profile) | queue},
        "spec": {
            "entrypoint": shlex.join(job.command),
            "submissionMode": "K8sJobMode",
            "backoffLimit": profile.retries,
            "activeDeadlineSeconds": seconds(profile.time),
            "shutdownAfterJobFinishes": True,
            "submitterPodTemplate": _template(profile, job.name, "submitter", _small_pod(profile)),
            "rayClusterSpec": {
                "rayVersion": version("ray"),
                "authOptions": {"mode": "token"},
                "headGroupSpec": {
                    "rayStartParams": _start_options(0, 0),
                    "template": _template(profile, job.name, "head", head),
                },
                "workerGroupSpecs": [workers],
            },
        },
    }


def pods_of(job: Manifest) -> list[Manifest]:
    """A pod from each of the RayJob's templates, without what the operator adds."""
    cluster = job["spec"]["rayClusterSpec"]
    templates = [group["template"] for group in (*cluster["workerGroupSpecs"], cluster["headGroupSpec"])]
    name = {"generateName": f"{job['metadata']['name']}-"}
    return [_as_pod(each, name) for each in (*templates, job["spec"]["submitterPodTemplate"])]


def reader_pod(profile: KubernetesProfile, name: str) -> Manifest:
    """An idle pod that mounts the claim, so that files can be read after a job's pods are gone."""
    spec = _small_pod(profile)
    spec["containers"][0]["command"] = ["sleep", str(READER_SECONDS)]
    return _as_pod(_template(profile, name, "reader", spec), _place(profile, name))


def _as_pod(template: Manifest, metadata: Manifest) -> Manifest:
    return {"apiVersion": "v1", "kind": "Pod", **template, "metadata": metadata | template["metadata"]}


def _place(profile: KubernetesProfile, name: str) -> Manifest:
    return {"name": name} | ({"namespace": profile.namespace} if profile.namespace else {})


def _labels(profile: KubernetesProfile) -> dict[str, str]:
    return {"app.kubernetes.io/name": "hazesweep", **profile.labels}


def _start_options(cpus: int, gpus: int) -> dict[str, str]:
    return {"num-cpus": str(cpus), "num-gpus": str(gpus), "object-store-memory": str(OBJECT_STORE_BYTES)}


def _template(profile: KubernetesProfile, job: str, role: str, spec: Manifest) -> Manifest:
    labels = profile.labels | {JOB_LABEL: job, ROLE_LABEL: role}
    spec = merged(spec, profile.pod)
    return {
        "metadata": {"labels": labels, "annotations": profile.annotations | {_NO_PROBES_ANNOTATION: "{}"}},
        "spec": merged(spec, profile.worker_pod) if role == "worker" else spec,
    }


def _ray_pod(profile: KubernetesProfile, job: BatchJob, node: Node) -> Manifest:
    amounts = {"cpu": str(node.cpus), "memory": f"{node.memory // 2**20}Mi"}
    spec = _pod(profile, amounts | ({"nvidia.com/gpu": str(node.gpus)} if node.gpus else {}), job.variables)
    spec["containers"][0]["lifecycle"] = {"preStop": {"exec": {"command": stop_request.HOOK}}}
    if profile.secrets:
        spec["containers"][0]["envFrom"] = [{"secretRef": {"name": name}} for name in profile.secrets]
    return spec | {"terminationGracePeriodSeconds": GRACE_SECONDS}


def _small_pod(profile: KubernetesProfile) -> Manifest:
    """A pod that runs no Ray node, and has nothing to save."""
    spec = _pod(profile, _SMALL, {})
    spec["containers"][0]["volumeMounts"][0]["readOnly"] = True
    return spec | {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1}


def _pod(profile: KubernetesProfile, amounts: Mapping[str, str], variables: Mapping[str, str]) -> Manifest:
    """What all our pods share, so that one fragment suits them all. It meets the `restricted` level."""
    variables = {**variables, **POD_VARIABLES}
    container = {
        "name": CONTAINER,
        "image": profile.image,
        "resources": {"requests": dict(amounts), "limits": dict(amounts)},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        # Kubernetes would expand $(NAME) in a value, and reads $$ as $.
        "env": [{"name": name, "value": value.replace("$", "$$")} for name, value in variables.items()],
        "volumeMounts": [
            {"name": "storage", "mountPath": profile.mount_path},
            {"name": "scratch", "mountPath": profile.scratch},
            # It is mounted twice, because Ray's sockets need a short path.
            {"name": "scratch", "mountPath": variables["RAY_TMPDIR"], "subPath": "ray"},
            {"name": "shared-memory", "mountPath": "/dev/shm"},
            {"name": "home", "mountPath": HOME},
            {"name": "no-probes", "mountPath": f"{HOME}/{_NO_PROBES}", "subPath": _NO_PROBES},
        ],
    }
    annotation = {"fieldPath": f"metadata.annotations['{_NO_PROBES_ANNOTATION}']"}
    spec = {
        "containers": [container],
        # There is no fsGroup, because the kubelet would change the group of every file on a shared claim.
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": USER_ID,
            "runAsGroup": USER_ID,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "serviceAccountName": profile.service_account,
        "imagePullSecrets": profile.image_pull_secret and [{"name": profile.image_pull_secret}],
        "tolerations": [each.model_dump(exclude_none=True) for each in profile.tolerations],
        "volumes": [
            {"name": "storage", "persistentVolumeClaim": {"claimName": profile.volume_claim}},
            {"name": "scratch", "emptyDir": {}},
            # Loader workers pass batches through it. What it holds counts against the pod's memory.
            {"name": "shared-memory", "emptyDir": {"medium": "Memory", "sizeLimit": amounts["memory"]}},
            {"name": "home", "emptyDir": {}},
            {"name": "no-probes", "downwardAPI": {"items": [{"path": _NO_PROBES, "fieldRef": annotation}]}},
        ],
    }
    return {field: value for field, value in spec.items() if value}
