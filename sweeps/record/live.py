"""The running jobs' latest loss and speed, for `status`. They change too often to go in the log."""

from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from data_shards.common.files import replacing

LIVE_NAME = ".live.json"


class LiveJob(BaseModel):
    loss: float | None = None
    steps_per_second: float | None = None


_JOBS = TypeAdapter(dict[str, LiveJob])


def publish_live(folder: Path, jobs: dict[str, LiveJob]) -> None:
    if not jobs:
        (folder / LIVE_NAME).unlink(missing_ok=True)
        return
    with replacing(folder / LIVE_NAME, durable=False) as file:
        file.write(_JOBS.dump_json(jobs))


def read_live(folder: Path) -> dict[str, LiveJob]:
    try:
        return _JOBS.validate_json((folder / LIVE_NAME).read_bytes())
    except (OSError, ValueError):  # The file is replaced twice a second, which NFS may show as an error.
        return {}
