"""Commands about dehazers."""

from typing import Annotated

import typer

import sweeps
from sweeps.cli.arguments import Format
from sweeps.cli.output import print_json, print_table, setting

app = typer.Typer()


@app.command()
def models(
    macs: Annotated[bool, typer.Option("--macs", help="Also count multiply-accumulates at 256x256.")] = False,
    format: Format = "table",
) -> None:
    """The dehazers, their options and sizes."""
    summaries = sweeps.models(macs)
    if format == "json":
        print_json(summaries)
        return
    rows = (
        [
            model.name,
            f"{model.description}\n{setting(model.options) if model.options else ''}".strip(),
            f"{model.parameters:,}",
            *([] if model.macs is None else [f"{model.macs / 1e9:.2f}"]),
        ]
        for model in summaries
    )
    print_table(["name", "what it is, and its options", "parameters", *["GMACs"] * macs], rows, (0, 1))
