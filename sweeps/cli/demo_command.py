"""The `demo` command."""

import sys
from pathlib import Path

import typer

import sweeps
from sweeps.cli.arguments import Format, Out
from sweeps.cli.sweep_commands import conclude, resumable

app = typer.Typer()


@app.command()
def demo(out: Out = None, format: Format = "table") -> None:
    """The whole job on built-in data, with no download, account or GPU."""
    print("The demo trains for real, on photos under synthetic haze.", file=sys.stderr)
    with resumable() as progress:
        board = sweeps.demo(out or Path("runs/demo"), progress)
    conclude(board, format)
    if format == "table":
        print(
            "\nThis haze is synthetic, so these scores say nothing about real haze. Next, on your own data:"
        )
        print(
            "  hazesweep init mixing_ratio   # writes mixing_ratio.yaml: point its sources at your datasets"
        )
        print("  hazesweep check mixing_ratio.yaml && hazesweep run mixing_ratio.yaml")
