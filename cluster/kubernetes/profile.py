"""The fields of a Kubernetes profile."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, JsonValue, field_validator

from cluster.common.profile import AbsolutePath, BaseProfile, Duration, Line, Strict, like, seconds

ObjectName = Annotated[
    str,
    like(r"[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?", "Use up to 63 lower-case letters, digits, dots and dashes"),
]

CONTAINER = "ray"
"""The name of the one container in each of our pods."""


def _check_fragment(fragment: dict[str, Any]) -> dict[str, Any]:
    if misplaced := {"spec", "metadata"} & fragment.keys():
        raise ValueError(
            f"a pod spec has no `{min(misplaced)}`. Give the spec's own fields, such as priorityClassName. "
            "The profile's `labels` and `annotations` set a pod's metadata."
        )
    match fragment.get("containers", [{}]):
        case [dict(container)] if container.get("name", CONTAINER) == CONTAINER:
            return fragment
    # A second container would keep the submitter's pod, and so the job, from ever ending.
    raise ValueError(
        f"`containers` must be a list of one entry, named {CONTAINER}, which is merged into hazesweep's "
        "container. Put a sidecar in `initContainers`, with `restartPolicy: Always`."
    )


PodFragment = Annotated[dict[str, JsonValue], AfterValidator(_check_fragment)]


class Toleration(Strict):
    key: Line | None = None
    operator: Literal["Equal", "Exists"] | None = None
    value: str | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None


class KubernetesProfile(BaseProfile):
    kind: Literal["kubernetes"]
    image: Annotated[str, like(r"\w[\w.:/@-]*", "Name an image, like example/hazesweep:0.1")]
    """An image built from hazesweep's Dockerfile."""
    volume_claim: ObjectName
    """A ReadWriteMany claim, for data, shards, weights and runs."""
    mount_path: AbsolutePath = "/mnt/hazesweep"
    """Where pods see the claim. Relative paths in the sweep file start here."""
    scratch: AbsolutePath = "/scratch"
    """Where each pod gets an empty folder on its node's disk, for decoded images and Ray's files."""
    time: Duration = "7-00:00:00"
    """The limit for each attempt, including the wait for its pods. A job that reaches it is not retried."""
    context: Line | None = None
    """By default, this and the namespace are kubectl's current ones."""
    namespace: ObjectName | None = None
    retries: Annotated[int, Field(ge=0, le=1000)] = 3
    """How many times a job that failed or lost a pod continues on new pods."""
    queue: ObjectName | None = None
    """A Kueue LocalQueue."""
    node_selector: dict[str, str] = {}
    """Selects the nodes of the worker pods."""
    tolerations: list[Toleration] = []
    wandb_secret: ObjectName | None = None
    """A Secret that holds the key `WANDB_API_KEY`."""
    secrets: list[ObjectName] = []
    """Secrets whose keys become environment variables of the driver and every worker."""
    service_account: ObjectName | None = None
    image_pull_secret: ObjectName | None = None
    labels: dict[str, str] = {}
    """For the RayJob and every pod."""
    annotations: dict[str, str] = {}
    """For every pod."""
    pod: PodFragment = {}
    """A fragment of a pod spec, which is merged into that of every pod."""
    worker_pod: PodFragment = {}
    """A fragment that is then merged into the spec of the worker pods alone."""

    @field_validator("time")
    @classmethod
    def _is_not_zero(cls, time: str) -> str:
        if not seconds(time):
            raise ValueError("the job would end as soon as it starts. Give a longer time.")
        return time
