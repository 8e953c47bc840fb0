"""The `wandb` section of a sweep file."""

from typing import Literal

from lightning_modules.jobs.schema import Strict


class Wandb(Strict):
    project: str = "hazesweep"
    """The W&B project."""
    entity: str | None = None
    """The team or user that owns the project."""
    mode: Literal["online", "offline", "disabled"] | None = None
    """By default `WANDB_MODE`, else `online` if you are logged in, else `offline`."""
    tags: list[str] = []
    """Tags for every W&B run."""
    upload_winner: bool = False
    """Attach the best trial's checkpoint to the summary run, as an artifact."""
