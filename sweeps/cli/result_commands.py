"""Commands that read a run folder."""

import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import sweeps
from data_shards.errors import InputError
from sweeps.cli.arguments import Format, RunPath, flag, names, option
from sweeps.cli.leaderboard_view import print_leaderboard
from sweeps.cli.output import print_result
from sweeps.cli.progress import reporting
from sweeps.common.text import printable

app = typer.Typer()

Runs = Annotated[list[Path], typer.Argument(metavar="RUN...", help="One or more run folders.")]
RunCode = Annotated[bool, flag("--run-code", "Let the run folder's copy of your own code run.")]


@app.command()
def leaderboard(
    runs: Runs,
    split: Annotated[
        Literal["val", "test"] | None,
        typer.Option(
            help="With test, score every finished row on the test split. The ranking does not change.",
            show_default="val; test for markdown and latex",
        ),
    ] = None,
    metrics: Annotated[
        list[str] | None, option("NAME,...", "Score further metrics, and keep them in the record.")
    ] = None,
    costs: Annotated[
        list[str] | None, option("NAME,...", "Add columns: parameters, macs, latency or all.")
    ] = None,
    top: Annotated[
        int | None,
        typer.Option(
            min=0, metavar="N", help="Rows to score and show; 0 for all.", show_default="50 in a table"
        ),
    ] = None,
    format: Annotated[
        Literal["table", "csv", "json", "markdown", "latex"],
        typer.Option(help="The output format. markdown and latex are tables for a paper."),
    ] = "table",
    row: Annotated[
        list[str] | None, option("LABEL[=NAME]", "A row of a paper's table, and its name. Repeat it.")
    ] = None,
    hide: Annotated[
        list[str] | None, option("NAME,...", "Metrics, sources or settings to leave out of a paper's table.")
    ] = None,
    run_code: RunCode = False,
    retime: Annotated[bool, flag("--retime", "Measure latency again, and replace the record's.")] = False,
) -> None:
    """Rank configurations by their validation score, within or across sweeps, or write a paper's table."""
    asked: dict[str, Any] = {
        "metrics": names(metrics),
        "costs": names(costs),
        "top": top,
        "run_code": run_code,
        "retime": retime,
    }
    if format in ("markdown", "latex"):
        with reporting() as progress:
            text = sweeps.paper_table(
                *runs,
                format=format,
                split=split,
                rows=row or (),
                hide=names(hide),
                progress=progress,
                **asked,
            )
        print(text, end="")
        return
    if row or hide:
        raise InputError("--row and --hide shape a paper's table. Add --format latex or --format markdown.")
    with reporting() as progress:
        board = sweeps.leaderboard(*runs, split=split or "val", progress=progress, **asked)
    print_leaderboard(board, format, top)


@app.command()
def figure(
    runs: Runs,
    image: Annotated[
        list[str] | None,
        option("FILE[@X,Y,W,H]", "A hazy image, and crops to enlarge. Repeat it.", "one of each source"),
    ] = None,
    row: Annotated[
        list[str] | None,
        option("LABEL[=NAME]", "A leaderboard row or a folder of outputs. Repeat it.", "the best four"),
    ] = None,
    split: Annotated[
        Literal["val", "test"] | None, typer.Option(help="Where the images come from.", show_default="test")
    ] = None,
    metrics: Annotated[
        list[str] | None, option("NAME,...", "The scores under each picture, or none.", "psnr")
    ] = None,
    zoom: Annotated[bool, typer.Option(help="Show enlarged crops.")] = True,
    out: Annotated[Path, typer.Option("--out", metavar="OUT", help="Write OUT.png and OUT.pdf.")] = Path(
        "figure"
    ),
    run_code: RunCode = False,
    overwrite: Annotated[bool, flag("--overwrite", "Replace an earlier figure.")] = False,
    format: Format = "table",
) -> None:
    """Draw a paper's figure, with a column for each method and zoomed crops, as PNG and PDF."""
    with reporting() as progress:
        drawn = sweeps.figure(
            *runs,
            out=out,
            images=image or (),
            rows=row or (),
            split=split,
            metrics=metrics and [name for name in names(metrics) if name != "none"],
            zoom=zoom,
            run_code=run_code,
            overwrite=overwrite,
            progress=progress,
        )
    lines = [
        f"Wrote {drawn.png} and {drawn.pdf}, from these images:",
        *(f"  --image {shlex.quote(each)}" for each in drawn.images),
    ]
    print_result(drawn, format, *map(printable, lines))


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
