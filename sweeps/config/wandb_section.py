"""The `wandb` section of a sweep file."""

from typing import Literal

from lightning_modules.jobs.schema import Strict


class Wandb(Strict):
    project: str = "hazesweep"
    """The W&B project."""
    entity: str | None = None
    """The team or user that owns the project."""
    mode: Literal["online", "offline", "disabled"] | None = None
    """By default W&B's own setting, such as `WANDB_MODE`. Without a login, `online` becomes `offline`."""
    tags: list[str] = []
    """Tags for every W&B run."""
    upload_images: bool = False
    """Attach each trial's sample picture, which shows your validation images."""
    upload_winner: bool = False
    """Attach the best trial's checkpoint to the summary run, as an artifact."""
