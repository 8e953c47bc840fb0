"""Commands that read a run folder."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import sweeps
from sweeps.cli.arguments import Format, RunPath
from sweeps.cli.leaderboard_view import print_leaderboard
from sweeps.cli.output import print_result
from sweeps.cli.progress import reporting
from sweeps.common.text import printable

app = typer.Typer()


@app.command()
def leaderboard(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="One or more run folders.")],
    split: Annotated[
        Literal["val", "test"],
        typer.Option(
            help="With test, score every finished row on the test split. The ranking does not change."
        ),
    ] = "val",
    top: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Rows to show; 0 for all.", show_default="50 in a table"),
    ] = None,
    format: Annotated[
        Literal["table", "csv", "json", "markdown", "latex"], typer.Option(help="The output format.")
    ] = "table",
) -> None:
    """Rank configurations by their validation score, within or across sweeps."""
    with reporting() as progress:
        board = sweeps.leaderboard(*runs, split=split, progress=progress)
    print_leaderboard(board, format, top)


@app.command()
def report(
    run: RunPath,
    pictures: Annotated[bool, typer.Option(help="Put validation images in the page.")] = True,
    format: Format = "table",
) -> None:
    """Write a self-contained HTML report in the run folder."""
    with reporting() as progress:
        written = sweeps.report(run, pictures, progress)
    lines = [written.sentence, *written.notes, f"Report: {written.path}"]
    print_result(written, format, *map(printable, lines))
