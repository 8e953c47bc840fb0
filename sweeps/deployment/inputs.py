"""Resolves the INPUT and OUT arguments of `dehaze` into input files and output paths."""

from dataclasses import dataclass, field
from pathlib import Path

from data_shards.errors import InputError
from data_shards.images.decoding import SUFFIXES
from data_shards.ingest.files import File, file_at, open_files, suffix

CONTAINERS = {".avi": "avi", ".m4v": "mp4", ".mkv": "matroska", ".mov": "mov", ".mp4": "mp4", ".webm": "webm"}
VIDEO_SUFFIXES = frozenset(CONTAINERS)
_KNOWN = SUFFIXES | VIDEO_SUFFIXES


@dataclass(frozen=True)
class Item:
    source: Path
    file: File
    target: Path

    @property
    def is_video(self) -> bool:
        return suffix(self.source.name) in VIDEO_SUFFIXES

    def path_of(self, picture: str) -> Path:
        """The path for an extra output, such as a depth map."""
        ending = self.target.suffix if self.is_video else ".png"
        return self.target.with_name(f"{self.target.stem}_{picture}{ending}")


@dataclass
class Listing:
    items: list[Item]
    table: Path
    """The CSV file for the haze classes."""
    ignored: list[str] = field(default_factory=list)


def list_inputs(source: Path, out: Path) -> Listing:
    if source.is_dir():
        return _folder(source, out)
    if not source.exists():
        raise InputError(f"there is no file or folder {source}. Check INPUT.")
    if suffix(source.name) not in _KNOWN:
        raise InputError(f"{source} is not of a known type. Convert it to one of {_listed(_KNOWN)}.")
    names_a_file = out.suffix[1:2].isalpha() and not out.is_dir()
    item = Item(source, file_at(source), out if names_a_file else out / source.name)
    allowed = VIDEO_SUFFIXES if item.is_video else SUFFIXES
    if suffix(item.target.name) not in allowed:
        raise InputError(f"{source} cannot be written as {out}. Name a folder, or end in {_listed(allowed)}.")
    return Listing([item], item.path_of("classes").with_suffix(".csv"))


def _folder(source: Path, out: Path) -> Listing:
    if suffix(out.name) in _KNOWN and not out.is_dir():
        raise InputError(f"{source} is a folder, so OUT must be one too, and not {out}.")
    listing, written = Listing([], out / "classes.csv"), out.resolve()
    # Earlier outputs inside the input folder are not inputs.
    nested = source.resolve() in written.parents
    with open_files(source) as files:
        for name, file in sorted(files.items()):
            if nested and written in (source.resolve() / name).parents:
                continue
            if suffix(name) in _KNOWN:
                listing.items.append(Item(source / name, file, out / name))
            else:
                listing.ignored.append(name)
    if not listing.items:
        raise InputError(f"{source} holds no images or videos. The known types are {_listed(_KNOWN)}.")
    return listing


def _listed(suffixes: frozenset[str]) -> str:
    return ", ".join(sorted(suffixes))
