"""A leaderboard for a notebook."""

import pandas as pd

from sweeps.analysis.leaderboard import Leaderboard
from sweeps.reporting.exports import flat_row


def as_dataframe(board: Leaderboard) -> pd.DataFrame:
    rows = [flat_row(row) | {"checkpoint": row.checkpoint} for row in board.rows]
    frame = pd.DataFrame(rows) if rows else pd.DataFrame(columns=["rank", "trial", "status", "score"])
    return frame.astype({"rank": "Int64", "score": float})
