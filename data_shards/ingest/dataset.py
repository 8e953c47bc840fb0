"""A raw dataset of any kind: a folder, a zip or a CSV of pairs."""

import copy
import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from data_shards.common.progress import Progress, silent
from data_shards.common.workers import in_parallel
from data_shards.errors import InputError, inside
from data_shards.images.decoding import SUFFIXES
from data_shards.ingest.files import Files, file_at, images_among, open_files, suffix
from data_shards.ingest.layout import Layout
from data_shards.ingest.names import some
from data_shards.ingest.options import ShardOptions
from data_shards.ingest.pairing import find_pairs
from data_shards.ingest.photos import add_hazy_side
from data_shards.ingest.tables import apply_splits, read_pairs
from data_shards.ingest.unpaired import find_hazy_photos
from data_shards.storage.manifest import FORMAT_VERSION, Manifest


@dataclass
class Dataset:
    source: Path
    options: ShardOptions
    files: Files
    listed: Layout | None = None
    """The pairs, if a CSV lists them."""
    first_rules: bool = False
    """Whether to pair, read and split as version 0.1.0 did, to rebuild the shards of a run that it began."""

    def fingerprint(self) -> str:
        """Hash the options and the files' names, sizes and modification times, without reading any image."""
        listing = [(path, self.files[path].size, self.files[path].version) for path in self._used()]
        return self._digest(listing)

    def disk_state(self) -> str:
        """Return a hash that changes whenever a file is touched or replaced, without reading any image."""
        inodes = [self.files[path].inode for path in self._used()]
        archive = self.source.is_file() and file_at(self.source).inode
        return self._digest((self.fingerprint(), str(self.source.resolve()), archive, inodes))

    def content_key(self, progress: Progress) -> str:
        """Hash the options and the files' names and contents. This reads every file."""
        return self._digest(list(self._hashes(self._used(), progress).items()))

    def is_origin_of(self, manifest: Manifest) -> bool:
        """Whether these shards were made from this dataset, and not just from one with the same listing."""
        if manifest.origin != self.fingerprint():
            return False
        images = (image for pair in manifest.pairs for image in pair.images)
        stored = {
            image.path: image.file_sha256 or image.sha256 for image in images if image.path in self.files
        }
        return self._hashes(list(stored), silent) == stored

    def _used(self) -> list[str]:
        return [*images_among(self.files), *sorted(path for path in self.files if suffix(path) == ".npy")]

    def _hashes(self, paths: list[str], progress: Progress) -> dict[str, str]:
        def file_hash(path: str) -> str:
            try:
                return hashlib.sha256(self.files[path].read()).hexdigest()
            except InputError:
                return "unreadable"  # The check of the images reports it by name.

        hashes = {}
        with in_parallel(file_hash, paths) as outcomes:
            for path, outcome in zip(paths, outcomes, strict=True):
                hashes[path] = outcome
                progress("Reading files", len(hashes), len(paths))
        return hashes

    def _digest(self, files: object) -> str:
        table = Path(self.options.splits) if self.options.splits else None
        if table and not table.is_file():
            raise InputError(f"{table} is not a file. Check the path.", ("splits",))
        state = (
            FORMAT_VERSION,
            self.options.model_dump_json(exclude={"splits"}, exclude_defaults=True),
            table and table.read_bytes(),
            self.listed and self.listed.candidates,
            files,
        )
        return hashlib.sha256(repr(state).encode()).hexdigest()

    def layout(self) -> Layout:
        if self.listed:
            layout = copy.deepcopy(self.listed)
        elif self.options.hazy_only:
            layout = find_hazy_photos(self.files, self.options)
        elif self.options.haze:
            layout = add_hazy_side(self.files, self.options.haze, self.options, self.first_rules)
        else:
            layout = find_pairs(self.files, self.options, self.first_rules)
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
def open_dataset(source: Path, options: ShardOptions, first_rules: bool = False) -> Iterator[Dataset]:
    """List the files of the folder, zip or CSV `source`. See `Dataset` for `first_rules`."""
    if not source.exists():
        raise InputError(f"{source} does not exist. Name a dataset's folder, zip or CSV of pairs.")
    if options.haze and options.hazy:
        raise InputError("with synthetic haze, no hazy images are read. Remove hazy or haze.", ("hazy",))
    if source.is_file() and suffix(source.name) in (".csv", ".tsv"):
        if options.hazy or options.clear or options.haze or options.hazy_only:
            raise InputError(
                f"{source} already lists the pairs. Remove the options hazy, clear, haze and hazy_only."
            )
        listed = read_pairs(source)
        paths = {path for pair in listed.candidates for path in (pair.hazy, pair.clear)}
        files = {path: file_at(source.parent / path) for path in paths}
        yield Dataset(source, options, files, listed, first_rules)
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
        yield Dataset(source, options, files, None, first_rules)
