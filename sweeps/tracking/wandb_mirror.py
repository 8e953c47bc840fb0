"""The driver's former name for `mirroring.mirrored`."""

from contextlib import AbstractContextManager

from sweeps.config.wandb_section import Wandb
from sweeps.record.writer import RecordWriter
from sweeps.tracking import mirroring


def mirrored(settings: Wandb | None, writer: RecordWriter) -> AbstractContextManager[None]:
    return mirroring.mirrored(settings, writer.record.folder)
