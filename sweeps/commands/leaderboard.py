from sweeps.analysis.leaderboard import Leaderboard, rank
from sweeps.commands import PathLike
from sweeps.record.record import read_record


def leaderboard(run: PathLike) -> Leaderboard:
    """The configurations in a run folder, best first by their validation score."""
    return rank(read_record(run))
