from pathlib import Path

from data_shards.common.progress import Progress, silent
from data_shards.ingest.options import ShardOptions
from data_shards.ingest.sharding import write_shards
from sweeps.commands.inspect import ShardSummary, summarise
from sweeps.common.paths import PathLike


def shard(
    source: PathLike, out: PathLike, options: ShardOptions | None = None, progress: Progress = silent
) -> ShardSummary:
    """Pack a dataset folder, zip or CSV of pairs into WebDataset shards in `out`."""
    return summarise(str(out), write_shards(Path(source), Path(out), options or ShardOptions(), progress))
