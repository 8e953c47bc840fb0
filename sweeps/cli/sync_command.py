"""The command that mirrors a run to W&B afterwards."""

from typing import Annotated

import typer

import sweeps
from sweeps.cli.arguments import Format, RunPath, flag
from sweeps.cli.output import print_result
from sweeps.cli.progress import reporting

app = typer.Typer()


@app.command()
def sync(
    run: RunPath,
    project: Annotated[str | None, typer.Option(help="The W&B project.", show_default="the sweep's")] = None,
    entity: Annotated[
        str | None, typer.Option(help="The W&B team or user.", show_default="the sweep's")
    ] = None,
    upload_winner: Annotated[
        bool, flag("--upload-winner", "Attach the best checkpoint as an artifact.")
    ] = False,
    format: Format = "table",
) -> None:
    """Mirror a run to W&B afterwards. It is safe to repeat."""
    with reporting() as progress:
        synced = sweeps.sync(run, project, entity, upload_winner, progress)
    place = f"project {synced.project}, group {synced.group}"
    print_result(synced, format, f"{synced.runs} {synced.mode} runs are in {place}.")
