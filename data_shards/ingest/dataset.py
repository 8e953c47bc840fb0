"""A raw dataset of any kind: a folder, a zip or a CSV of pairs."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from data_shards.errors import InputError, inside
from data_shards.images import SUFFIXES
from data_shards.ingest.files import Files, file_at, images_among, open_files, suffix
from data_shards.ingest.layout import Layout
from data_shards.ingest.names import some
from data_shards.ingest.options import ShardOptions
from data_shards.ingest.pairing import find_pairs
from data_shards.ingest.photos import add_hazy_side
from data_shards.ingest.tables import apply_splits, read_pairs
from data_shards.manifest import FORMAT_VERSION


@dataclass
class Dataset:
    source: Path
    options: ShardOptions
    files: Files
    listed: Layout | None = None
    """The pairs, where a CSV gives them."""

    def fingerprint(self) -> str:
        """Changes with anything that would change the shards, yet reads no image."""
        used = [*images_among(self.files), *sorted(path for path in self.files if suffix(path) == ".npy")]
        table = Path(self.options.splits) if self.options.splits else None
        if table and not table.is_file():
            raise InputError(f"{table} is not a file. Check the path.", ("splits",))
        state = (
            FORMAT_VERSION,
            self.options.model_dump_json(exclude={"splits"}, exclude_defaults=True),
            table and table.read_bytes(),
            self.listed and self.listed.candidates,
            [(path, self.files[path].size, self.files[path].version) for path in used],
        )
        return hashlib.sha256(repr(state).encode()).hexdigest()

    def layout(self) -> Layout:
        if self.listed:
            layout = self.listed
        elif self.options.haze:
            layout = add_hazy_side(self.files, self.options.haze, self.options)
        else:
            layout = find_pairs(images_among(self.files), self.options)
        if self.options.splits:
            with inside("splits"):
                apply_splits(Path(self.options.splits), layout)
        return layout

    def refuse_inside(self, out: Path) -> None:
        if out.resolve().is_relative_to(self.source.resolve()):
            raise InputError(
                f"{out} is inside the dataset {self.source}, which is never written to. "
                "Put the shards elsewhere."
            )


@contextmanager
def open_dataset(source: Path, options: ShardOptions) -> Iterator[Dataset]:
    if not source.exists():
        raise InputError(f"{source} does not exist. Name a dataset's folder, zip or CSV of pairs.")
    if options.haze and options.hazy:
        raise InputError("with synthetic haze, no hazy images are read. Remove hazy or haze.", ("hazy",))
    if source.is_file() and suffix(source.name) in (".csv", ".tsv"):
        if options.hazy or options.clear or options.haze:
            raise InputError(f"{source} already lists the pairs. Remove the options hazy, clear and haze.")
        listed = read_pairs(source)
        paths = {path for pair in listed.candidates for path in (pair.hazy, pair.clear)}
        yield Dataset(source, options, {path: file_at(source.parent / path) for path in paths}, listed)
        return
    with ExitStack() as stack:
        try:
            files = stack.enter_context(open_files(source))
        except OSError as error:
            raise InputError(
                f"cannot read {error.filename}: {error.strerror}. Check its permissions."
            ) from None
        if not images_among(files):
            raise InputError(
                f"{source} holds no images ({' '.join(sorted(SUFFIXES))}). "
                f"Found: {some(sorted(files)) or 'nothing'}. "
                "Name the dataset's own folder or zip, and unpack any archive inside it."
            )
        yield Dataset(source, options, files)
