"""The paths that a submitted sweep reads and writes, which a container must mount."""

from data_shards.storage.cache_folder import cache_root
from sweeps.config.sweep_file import SweepFile
from sweeps.submission.request import Submission


def used_paths(file: SweepFile, submission: Submission) -> list[str]:
    sweep = file.sweep
    written = [path for source in sweep.sources.values() for path in (source.path, source.splits)]
    written += [sweep.trial.weights]
    if sweep.detection:
        written += [sweep.detection.path, sweep.detection.detector]
    located = [file.locate(path) for path in written if path]
    folders = [submission.path.parent, submission.out, cache_root().absolute()]
    return [*map(str, folders), *(path for path in located if "://" not in path)]
