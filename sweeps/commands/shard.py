from pathlib import Path

from data_shards.common.progress import Progress, silent
from data_shards.ingest.options import ShardOptions
from data_shards.ingest.sharding import write_shards
from sweeps.commands.inspect import ShardSummary, summarise
from sweeps.common.paths import PathLike


def shard(
    source: PathLike, out: PathLike, options: ShardOptions | None = None, progress: Progress = silent
) -> ShardSummary:
    """Pack the folder, zip or CSV `source` into shards in `out`. `options` control pairing and splits."""
    return summarise(str(out), write_shards(Path(source), Path(out), options or ShardOptions(), progress))
