"""Commands that read a run folder."""

import typer

import sweeps
from sweeps.cli.arguments import Format, RunPath

app = typer.Typer()


@app.command()
def leaderboard(run: RunPath, format: Format = "table") -> None:
    """Rank a run's trials by their validation score."""
    from sweeps.cli.leaderboard_view import print_leaderboard

    print_leaderboard(sweeps.leaderboard(run), format)
