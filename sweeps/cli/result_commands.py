"""Commands that read a run folder."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import sweeps
from sweeps.cli.progress import reporting

app = typer.Typer()


@app.command()
def leaderboard(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="One or more run folders.")],
    split: Annotated[
        Literal["val", "test"],
        typer.Option(
            help="With test, score every finished row there. The order stays, and the record shows it."
        ),
    ] = "val",
    top: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Rows to show; 0 for all.", show_default="50 in a table"),
    ] = None,
    format: Annotated[
        Literal["table", "csv", "json", "markdown", "latex"],
        typer.Option(help="What goes to standard output."),
    ] = "table",
) -> None:
    """Rank trials by their validation score, within or across sweeps."""
    from sweeps.cli.leaderboard_view import print_leaderboard

    with reporting() as progress:
        board = sweeps.leaderboard(*runs, split=split, progress=progress)
    print_leaderboard(board, format, top)
