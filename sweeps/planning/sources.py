"""Opens a sweep's sources as shards, and masks photos that would leak between splits."""

import logging
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from data_shards.common.progress import Progress
from data_shards.errors import InputError, inside
from data_shards.ingest.first_use import ensure_shards
from data_shards.ingest.options import DEFAULTS, HAZY_ONLY, ShardOptions
from data_shards.ingest.unpaired import is_album
from data_shards.storage.cache_folder import cache_root
from data_shards.storage.manifest import SPLITS, Manifest, Pair, Split
from data_shards.storage.overlap import masked_keys
from data_shards.storage.shard_reader import open_manifest
from lightning_modules.jobs.schema import SourceData
from lightning_modules.metrics import usable_metrics
from sweeps.common.paths import HEADER_NAME
from sweeps.config.model import NEVER_TRAINS, Role
from sweeps.config.sweep_file import SweepFile
from sweeps.record.entries import FoldSource, SourceRecord
from sweeps.record.record import RecordReader

logger = logging.getLogger(__name__)


@dataclass
class OpenSource:
    location: str
    manifest: Manifest
    role: Role
    masked: set[str]
    """Keys of training pairs whose photo is held out somewhere."""
    unscored: set[str]
    """Keys of validation pairs whose photo is in a test set somewhere."""
    swapped: set[str] = field(default_factory=set)
    """Keys of the pairs that this fold moves between training and validation."""

    @property
    def data(self) -> SourceData:
        scored: Literal["val", "all"] = "all" if self.role == "test" else "val"
        masked = sorted(self.masked | self.unscored)
        return SourceData(location=self.location, scored=scored, masked=masked, swapped=sorted(self.swapped))

    @property
    def scored_pairs(self) -> list[Pair]:
        pairs = self.manifest.split(self.data.scored, self.swapped)
        return [pair for pair in pairs if pair.key not in self.unscored]

    @property
    def training_pairs(self) -> list[Pair]:
        pairs = self.manifest.split("train", self.swapped) if self.role == "train" else []
        return [pair for pair in pairs if pair.key not in self.masked]

    def fold_record(self) -> FoldSource:
        scenes: dict[str, str] = {}
        for pair in sorted(self.scored_pairs, key=lambda pair: pair.photo.sha256):
            scenes.setdefault(pair.scene, pair.photo.sha256[:12])
        return FoldSource(
            images=[pair.hazy.path for pair in self.scored_pairs],
            scenes=[scenes[pair.scene] for pair in self.scored_pairs],
            swapped=sorted(self.swapped),
            trained=len(self.training_pairs),
            trained_scenes=len({pair.scene for pair in self.training_pairs}),
        )

    def record(self, first_fold: "OpenSource") -> SourceRecord:
        """What the header stores about this source's fixed split, and about its fold 0."""
        return SourceRecord(
            location=self.location,
            checksum=self.manifest.checksum,
            role=self.role,
            paired=self.manifest.is_paired,
            splits={split: len(self.manifest.split(split)) for split in SPLITS},
            masked=len(self.masked),
            unscored=sorted(self.unscored),
            **dict(first_fold.fold_record()),
        )


def check_sources_exist(file: SweepFile) -> None:
    for name, source in file.sweep.sources.items():
        location = file.locate(source.path)
        if "://" not in location and not Path(location).exists():
            raise InputError(
                f"{location} does not exist. Paths are relative to the sweep file.", ("sources", name)
            )


def check_paths(file: SweepFile, out: Path) -> None:
    check_sources_exist(file)
    for name, source in file.sweep.sources.items():
        if out.resolve().is_relative_to(file.locate(source.path)):
            raise InputError(
                f"the run folder {out} would be inside this dataset. Use --out.", ("sources", name)
            )


def warn_of_unseen_paths(file: SweepFile) -> None:
    for name, source in file.sweep.sources.items():
        if "://" not in (location := file.locate(source.path)) and not os.access(location, os.F_OK):
            logger.warning("sources.%s: %s cannot be seen from here. The nodes must have it.", name, location)


def open_sources(
    file: SweepFile, progress: Progress, shards: Path | None = None, run: Path | None = None
) -> dict[str, OpenSource]:
    """Shard raw datasets into `shards` or the cache, and mask training photos that any source holds out.

    If `run` is an existing run folder, its unchanged sources keep the splits that they have there.
    """
    recorded = RecordReader(run).record.header.sources if run and (run / HEADER_NAME).exists() else {}
    sources, storage = {}, shards or cache_root() / "shards"
    sharded_before = set(map(str, storage.glob("*")))
    for name, source in file.sweep.sources.items():
        options = ShardOptions(**{option: getattr(source, option) for option in ShardOptions.model_fields})
        if options.splits is not None:
            options = options.model_copy(update={"splits": file.locate(options.splits)})
        with inside("sources", name):
            path = file.locate(source.path)
            if source.role == "test" and options == DEFAULTS and _can_score_photos(file) and is_album(path):
                told = "%s has no ground truth, so it is scored as hazy photos. `hazy_only: true` says so."
                logger.warning(told, name)
                options = HAZY_ONLY
            location = ensure_shards(path, options, storage, _about(name, progress), recorded.get(name))
            sources[name] = OpenSource(location, open_manifest(location), source.role, set(), set())
            if not sources[name].manifest.is_paired and source.role == "train":
                raise InputError(NEVER_TRAINS)
            if not sources[name].manifest.is_paired and not _can_score_photos(file):
                raise InputError("no metric of the sweep can score these hazy photos. Add `hazy_only: true`.")
        for note in sources[name].manifest.notes:
            is_new = Path(location).parent == storage and location not in sharded_before
            if is_new or note.startswith(("Warning", "Skipped")):
                logger.info("%s: %s", name, note)
    _mask_leaks(sources)
    # With no validation split, there is nothing to say about it.
    for name, opened in sources.items() if file.sweep.train_on == "train" else ():
        if opened.masked:
            told = "%s: %d training pair(s) show a photo that is held out, and are not trained on."
            logger.warning(told, name, len(opened.masked))
        if opened.unscored:
            told = "%s: %d validation pair(s) show a photo that is in a test set, and are not scored."
            logger.warning(told, name, len(opened.unscored))
        if not opened.scored_pairs:
            raise InputError(
                "it has no validation pairs to rank trials on, apart from any that are also test photos. "
                "Set `val` to a number of scenes.",
                ("sources", name),
            )
    return sources


def _can_score_photos(file: SweepFile) -> bool:
    return bool(usable_metrics(file.sweep.metric_names, is_paired=False))


def _mask_leaks(sources: dict[str, OpenSource]) -> None:
    everything = [(source.role, pair) for source in sources.values() for pair in source.manifest.pairs]
    held_out = [pair for role, pair in everything if role != "train" or pair.split != "train"]
    tested = [pair for role, pair in everything if role == "test" or pair.split == "test"]
    validated = {name: source for name, source in sources.items() if source.role != "test"}
    masked = masked_keys({name: source.training_pairs for name, source in validated.items()}, held_out)
    unscored = masked_keys({name: source.scored_pairs for name, source in validated.items()}, tested)
    for name, source in validated.items():
        source.masked, source.unscored = masked[name], unscored[name]
        if source.manifest.masks_scenes:
            source.masked = _with_their_scenes(source, source.masked, "train", ("val", "test"))
            source.unscored = _with_their_scenes(source, source.unscored, "val", ("test",))
            if source.masked and not source.training_pairs:
                raise InputError(
                    "every training pair is from a clip or photo that is also held out. Hold out whole "
                    "scenes, or shard with `scenes: image` if each image stands alone.",
                    ("sources", name),
                )


def _with_their_scenes(source: OpenSource, keys: set[str], split: Split, held: tuple[Split, ...]) -> set[str]:
    """The pairs of `split` that share a clip or a photo with one of `keys`, or with a `held` split."""
    scenes = {pair.scene for pair in source.manifest.pairs if pair.key in keys or pair.split in held}
    return {pair.key for pair in source.manifest.split(split) if pair.scene in scenes}


def _about(name: str, progress: Progress) -> Progress:
    return lambda activity, done, total: progress(f"{name}: {activity}", done, total)
