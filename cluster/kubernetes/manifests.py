"""The Kubernetes objects that we create, for KubeRay 1.5.1 or later."""

import shlex
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from cluster.common.profile import seconds
from cluster.common.submitted_job import BatchJob
from cluster.kubernetes.profile import KubernetesProfile
from cluster.ray.privacy import OBJECT_STORE_BYTES

Manifest = dict[str, Any]

HOME = "/home/hazesweep"
HEAD_CPUS = 2
HEAD_MEMORY = 8 * 2**30
READER_SECONDS = 3600
_SMALL = {"cpu": "500m", "memory": "1Gi"}
# KubeRay needs the dashboard, which probes the cloud metadata addresses unless this file is in its home.
# It also sends one report to say that usage reports are off, so the report's URL is made invalid.
_NO_PROBES = "ray_bootstrap_config.yaml"
POD_VARIABLES = {
    "HOME": HOME,
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "nowhere",
    "RAY_TMPDIR": "/tmp/scratch",
}


def ray_job(profile: KubernetesProfile, job: BatchJob) -> Manifest:
    node = profile.node
    head = _ray_pod(profile, job, HEAD_CPUS, 0, HEAD_MEMORY)
    worker = _ray_pod(profile, job, *node)
    if profile.node_selector:
        worker["spec"]["nodeSelector"] = profile.node_selector
    if profile.wandb_secret:
        secret = {"secretKeyRef": {"name": profile.wandb_secret, "key": "WANDB_API_KEY"}}
        head["spec"]["containers"][0]["env"].append({"name": "WANDB_API_KEY", "valueFrom": secret})
    workers = {
        "groupName": "workers",
        **dict.fromkeys(["replicas", "minReplicas", "maxReplicas"], profile.nodes),
        "rayStartParams": _start_options(node.cpus, node.gpus),
        "template": worker,
    }
    queue = {"kueue.x-k8s.io/queue-name": profile.queue} if profile.queue else {}
    return {
        "apiVersion": "ray.io/v1",
        "kind": "RayJob",
        "metadata": _metadata(profile, job.name, queue),
        "spec": {
            "entrypoint": shlex.join(job.command),
            "submissionMode": "K8sJobMode",
            "backoffLimit": profile.retries,
            "activeDeadlineSeconds": seconds(profile.time),
            "shutdownAfterJobFinishes": True,
            "submitterPodTemplate": {"spec": _pod(profile, "submitter", _SMALL) | {"restartPolicy": "Never"}},
            "rayClusterSpec": {
                "rayVersion": version("ray"),
                "authOptions": {"mode": "token"},
                "headGroupSpec": {"rayStartParams": _start_options(0, 0), "template": head},
                "workerGroupSpecs": [workers],
            },
        },
    }


def reader_pod(profile: KubernetesProfile, name: str) -> Manifest:
    """An idle pod that mounts the claim, so that files can be read after a job's pods are gone."""
    spec = _pod(profile, "reader", _SMALL)
    spec["containers"][0] |= {
        "command": ["sleep", str(READER_SECONDS)],
        "volumeMounts": [{"name": "storage", "mountPath": profile.mount_path, "readOnly": True}],
    }
    spec |= {"restartPolicy": "Never", "terminationGracePeriodSeconds": 0, "volumes": [_storage(profile)]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": _metadata(profile, name, {}), "spec": spec}


def _metadata(profile: KubernetesProfile, name: str, labels: Mapping[str, str]) -> Manifest:
    namespace = {"namespace": profile.namespace} if profile.namespace else {}
    return {"name": name, **namespace, "labels": {"app.kubernetes.io/name": "hazesweep", **labels}}


def _start_options(cpus: int, gpus: int) -> dict[str, str]:
    return {"num-cpus": str(cpus), "num-gpus": str(gpus), "object-store-memory": str(OBJECT_STORE_BYTES)}


def _storage(profile: KubernetesProfile) -> Manifest:
    return {"name": "storage", "persistentVolumeClaim": {"claimName": profile.volume_claim}}


def _pod(profile: KubernetesProfile, name: str, amounts: Mapping[str, str]) -> Manifest:
    resources = {"requests": dict(amounts), "limits": dict(amounts)}
    spec = {
        "containers": [{"name": name, "image": profile.image, "resources": resources}],
        "serviceAccountName": profile.service_account,
        "imagePullSecrets": profile.image_pull_secret and [{"name": profile.image_pull_secret}],
        "tolerations": [each.model_dump(exclude_none=True) for each in profile.tolerations],
    }
    return {field: value for field, value in spec.items() if value}


def _ray_pod(profile: KubernetesProfile, job: BatchJob, cpus: int, gpus: int, memory: int) -> Manifest:
    amounts = {"cpu": str(cpus), "memory": f"{memory // 2**20}Mi"}
    spec = _pod(profile, "ray", amounts | ({"nvidia.com/gpu": str(gpus)} if gpus else {}))
    variables = {**job.variables, **POD_VARIABLES}
    spec["containers"][0] |= {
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
    annotation = {"fieldPath": "metadata.annotations['hazesweep/no-probes']"}
    spec["volumes"] = [
        _storage(profile),
        {"name": "scratch", "emptyDir": {}},
        # Loader workers pass batches through it. What it holds counts against the pod's memory.
        {"name": "shared-memory", "emptyDir": {"medium": "Memory", "sizeLimit": amounts["memory"]}},
        {"name": "home", "emptyDir": {}},
        {"name": "no-probes", "downwardAPI": {"items": [{"path": _NO_PROBES, "fieldRef": annotation}]}},
    ]
    return {"metadata": {"annotations": {"hazesweep/no-probes": "{}"}}, "spec": spec}
