"""The fields of a Kubernetes profile."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from cluster.common.profile import AbsolutePath, BaseProfile, Duration, Line, Strict, like, seconds

ObjectName = Annotated[
    str,
    like(r"[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?", "Use up to 63 lower-case letters, digits, dots and dashes"),
]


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
    """The deadline of the whole job, after which its pods are removed."""
    context: Line | None = None
    """By default, this and the namespace are kubectl's current ones."""
    namespace: ObjectName | None = None
    retries: Annotated[int, Field(ge=0, le=1000)] = 3
    """How many times a job that lost a pod continues on new pods."""
    queue: ObjectName | None = None
    """A Kueue LocalQueue."""
    node_selector: dict[str, str] = {}
    """Selects the nodes of the worker pods."""
    tolerations: list[Toleration] = []
    wandb_secret: ObjectName | None = None
    """A Secret that holds the key `WANDB_API_KEY`."""
    service_account: ObjectName | None = None
    image_pull_secret: ObjectName | None = None

    @field_validator("time")
    @classmethod
    def _is_not_zero(cls, time: str) -> str:
        if not seconds(time):
            raise ValueError("the job would end as soon as it starts. Give a longer time.")
        return time
