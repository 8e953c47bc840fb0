from collections import Counter
from pathlib import Path

from pydantic import BaseModel

from data_shards.common.progress import Progress, silent
from data_shards.errors import InputError
from data_shards.images.contact_sheet import write_contact_sheet
from data_shards.storage.cache import ImageCache
from data_shards.storage.cache_folder import cache_root
from data_shards.storage.manifest import MANIFEST_NAME, SPLITS, Manifest
from data_shards.storage.pairs import PairReader, decoded_bytes
from data_shards.storage.shard_reader import open_manifest, verify_shards
from sweeps.common.paths import PathLike

PAIRS_PER_SPLIT_ON_SHEET = 6


class PairSummary(BaseModel):
    hazy: str
    clear: str | None
    split: str
    scene: str


class ShardSummary(BaseModel):
    location: str
    pairs: int
    paired: bool
    """False for hazy photos with no ground truth, which `pairs` then counts."""
    splits: dict[str, int]
    scenes: dict[str, int]
    sizes: dict[str, int]
    """Pairs by width x height, commonest first."""
    shards: int
    bytes: int
    decoded_bytes: int
    checksum: str
    notes: list[str]
    sheet: str | None = None
    listing: list[PairSummary]


def summarise(location: str, manifest: Manifest) -> ShardSummary:
    return ShardSummary(
        location=location,
        pairs=len(manifest.pairs),
        paired=manifest.is_paired,
        splits={split: len(manifest.split(split)) for split in SPLITS},
        scenes={split: len({pair.scene for pair in manifest.split(split)}) for split in SPLITS},
        sizes=dict(Counter(f"{pair.hazy.width}x{pair.hazy.height}" for pair in manifest.pairs).most_common()),
        shards=len(manifest.shards),
        bytes=sum(shard.length for shard in manifest.shards),
        decoded_bytes=decoded_bytes(manifest.pairs, None),
        checksum=manifest.checksum,
        notes=manifest.notes,
        listing=[
            PairSummary(
                hazy=pair.hazy.path,
                clear=pair.clear.path if pair.clear else None,
                split=pair.split,
                scene=pair.scene,
            )
            for pair in manifest.pairs
        ],
    )


def inspect(
    shards: PathLike, sheet: PathLike | None = None, verify: bool = True, progress: Progress = silent
) -> ShardSummary:
    """Describe `shards`, and draw some pairs in the PNG file `sheet`. `verify` checks every checksum."""
    location = str(shards)
    if Path(location).exists() and not Path(location, MANIFEST_NAME).exists():
        raise InputError(
            f"{location} holds no shards. Make them with `hazesweep shard SOURCE OUT`, and inspect OUT."
        )
    manifest = open_manifest(location)
    if verify:
        verify_shards(location, manifest, progress)
    summary = summarise(location, manifest)
    shown = []
    for split in SPLITS:
        reader = PairReader(location, split, resize=512, cache=ImageCache(budget=0))
        count = min(len(reader), PAIRS_PER_SPLIT_ON_SHEET)
        for index in (step * len(reader) // count for step in range(count)):
            shown.append((f"{split}: {reader.pairs[index].hazy.path}", *reader.images(index)))
    # The default is not beside the shards, which may be read-only or part of the user's dataset.
    path = Path(sheet or cache_root() / "sheets" / f"{manifest.checksum[:12]}.png")
    path.parent.mkdir(parents=True, exist_ok=True)
    write_contact_sheet(shown, path)
    return summary.model_copy(update={"sheet": str(path)})
