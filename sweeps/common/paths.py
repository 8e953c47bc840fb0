"""The names of the files in a run folder."""

import os
from pathlib import Path

PathLike = str | os.PathLike[str]

HEADER_NAME = "run.json"
RESOLVED_NAME = "sweep.resolved.yaml"
LOG_NAME = "log.jsonl"
CHECKPOINTS_NAME = "checkpoints"
SAMPLES_NAME = "samples"
CURVES_NAME = "curves"
OUTPUT_NAME = "logs"
"""Holds what the jobs printed."""
BATCHES_PICTURE = "batches.png"
CODE_NAME = "code"
ADDED_CODE_NAME = "added-code"
"""Holds a folder for each row that `evaluate --add` brought, whose files may be called like the run's."""
FINAL_PREFIX = "final-"
"""Starts the name of each sweep file that `recommend` writes in a run folder."""


def uses_code_copy(sweep_file: Path) -> bool:
    """Whether hazesweep wrote this sweep file into a run folder, far from the code that it names."""
    is_final = sweep_file.name.startswith(FINAL_PREFIX) and sweep_file.with_name(HEADER_NAME).is_file()
    return is_final or sweep_file.name == RESOLVED_NAME
