"""Checks, before any work starts, that the outputs will not overwrite something that must be kept."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from data_shards.errors import InputError


def check_destinations(targets: Sequence[Path], inputs: Iterable[Path], overwrite: bool) -> None:
    protected = {path.resolve() for path in inputs}
    for target, writers in Counter(targets).items():
        if target.resolve() in protected:
            raise InputError(f"{target} is an input, and is never replaced. Name another OUT.")
        if writers > 1:
            raise InputError(f"two outputs would both be called {target}. Rename one of their inputs.")
        if target.is_dir():
            raise InputError(f"{target} is a folder, where a file has to go. Name another OUT.")
    for folder in {parent for target in targets for parent in target.parents}:
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file, where a folder has to go. Name another OUT.")
    if not overwrite and (existing := [target for target in targets if target.exists()]):
        others = f", as do {len(existing) - 1} more of the outputs" if len(existing) > 1 else ""
        raise InputError(f"{existing[0]} already exists{others}. Name another OUT, or add --overwrite.")
