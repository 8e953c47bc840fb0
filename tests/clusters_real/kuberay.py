"""Plays KubeRay's operator for one RayJob. There is no DNS, so pods reach the head by its address."""

import copy
import secrets
from datetime import UTC, datetime

from tests.cluster.support import wait_for

# The health checks of KubeRay 1.5.1, which are the reason for wget in the image.
RAYLET_CHECK = "wget --tries 1 -T 20 -q -O- http://localhost:52365/api/local_raylet_healthz | grep success"
GCS_CHECK = "wget --tries 1 -T 20 -q -O- http://localhost:8265/api/gcs_healthz | grep success"
MAX_RESTARTS = 3


class Attempt:
    """One attempt at the job, on a Ray cluster of its own."""

    def __init__(self, server, name):
        self.server, self.name, self.cluster = server, name, f"{name}-{secrets.token_hex(2)}"
        job = server.get("rayjob", name)
        self.spec = job["spec"]
        self.owner = {
            "apiVersion": "ray.io/v1",
            "kind": "RayJob",
            "name": name,
            "uid": job["metadata"]["uid"],
        }
        self.head, self.worker = f"{self.cluster}-head", f"{self.cluster}-worker"
        now = datetime.now(UTC).strftime("%FT%TZ")
        self.report(
            jobDeploymentStatus="Initializing", jobStatus="", rayClusterName=self.cluster, startTime=now
        )
        self._create("v1", "Secret", self.cluster, stringData={"auth_token": secrets.token_hex(32)})

    def report(self, **status):
        self.server.set_status("rayjob", self.name, **status)

    def create_head(self):
        group = self.spec["rayClusterSpec"]["headGroupSpec"]
        pod = self._ray_pod(group, "head", "--head --dashboard-host=0.0.0.0", [RAYLET_CHECK, GCS_CHECK])
        self._create("v1", "Pod", self.head, **pod)

    def create_worker(self, head_address):
        [group] = self.spec["rayClusterSpec"]["workerGroupSpecs"]
        assert group["replicas"] == 1
        pod = self._ray_pod(group, "worker", f"--address={head_address}:6379", [RAYLET_CHECK])
        # The init container inherits only these fields, and must pass the namespace's policy too.
        inherited = ("image", "imagePullPolicy", "securityContext", "env", "volumeMounts")
        waiting = {field: pod["spec"]["containers"][0][field] for field in inherited}
        script = f"until ray health-check --address {head_address}:6379; do sleep 1; done"
        pod["spec"]["initContainers"] = [{"name": "wait-gcs-ready", **waiting, **shell(script)}]
        self._create("v1", "Pod", self.worker, **pod)

    def start(self):
        self.create_head()
        # KubeRay starts both at once, which on one busy machine makes them miss Ray's own time limits.
        wait_for(lambda: self._is_ready(self.head), self.logs)
        address = self.server.get("pod", self.head)["status"]["podIP"]
        self.create_worker(address)
        wait_for(lambda: self._is_ready(self.worker), self.logs)
        where = f"--address http://{address}:8265"
        submit = f"ray job submit {where} --no-wait --submission-id job -- {self.spec['entrypoint']}"
        template = self._with_token(self.spec["submitterPodTemplate"])
        template["spec"]["containers"][0] |= shell(f"set -e; {submit}; ray job logs {where} --follow job")
        self._create("batch/v1", "Job", self.name, spec={"backoffLimit": 0, "template": template})
        self.report(jobDeploymentStatus="Running", jobStatus="RUNNING")
        return self

    def has_submitter_ended(self):
        return bool(self.server.get("job", self.name)["status"].get("conditions"))

    def logs(self):
        logs = ["logs", "--selector=hazesweep/job", "--prefix", "--tail=60", "--ignore-errors"]
        queries = [[*logs, "--previous"], [*logs, "--all-containers"], ["events", "--types=Warning"]]
        return "".join(self.server.kubectl(*query, check=False).stdout for query in queries)

    def remove(self):
        """What the operator does before a retry, at the deadline, and when Kueue suspends the job."""
        self.server.kubectl("delete", "job", self.name, "--ignore-not-found")
        self.server.kubectl("delete", "pods", self.head, self.worker, "--ignore-not-found")

    def _is_ready(self, pod):
        containers = self.server.get("pod", pod)["status"].get("containerStatuses", [])
        # A raylet aborts if its agent takes over 15 s to start, as on a busy machine. The pod then restarts.
        assert all(each["restartCount"] <= MAX_RESTARTS for each in containers), self.logs()
        # The probe can pass between such an abort and the restart.
        is_ready = any(each["ready"] for each in containers)
        return is_ready and "Ray runtime started" in self.server.kubectl("logs", pod, check=False).stdout

    def _ray_pod(self, group, kind, role, checks):
        pod = self._with_token(group["template"])
        pod["metadata"]["labels"] |= {"ray.io/cluster": self.cluster, "ray.io/node-type": kind}
        [container] = pod["spec"]["containers"]
        container["env"] += [
            {"name": "RAY_CLUSTER_NAME", "value": self.cluster},
            {"name": "RAY_ADDRESS", "value": role.partition("--address=")[2] or "127.0.0.1:6379"},
            {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
        ]
        options = " ".join(f"--{name}={value}" for name, value in group["rayStartParams"].items())
        operators = "--block --dashboard-agent-listen-port=52365 --metrics-export-port=8080"
        # Ray would find its address from a route out, which these pods lack.
        container |= shell(f"ray start {role} {operators} {options} --node-ip-address=$POD_IP")
        probe = {"command": ["bash", "-c", " && ".join(checks)]}
        container["readinessProbe"] = {"exec": probe, "periodSeconds": 2, "timeoutSeconds": 60}
        return pod

    def _with_token(self, template):
        template = copy.deepcopy(template)
        token = {"secretKeyRef": {"name": self.cluster, "key": "auth_token"}}
        added = [{"name": "RAY_AUTH_MODE", "value": "token"}, {"name": "RAY_AUTH_TOKEN", "valueFrom": token}]
        template["spec"]["containers"][0]["env"] += added
        return template

    def _create(self, version, kind, name, metadata=(), **fields):
        metadata = {**dict(metadata), "name": name, "ownerReferences": [self.owner]}
        self.server.create({"apiVersion": version, "kind": kind, "metadata": metadata, **fields})


def shell(script):
    return {"command": ["/bin/bash", "-c", "--"], "args": [script]}
