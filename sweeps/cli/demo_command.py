"""The `demo` command."""

import shutil
import sys
import textwrap
from pathlib import Path

import typer

import sweeps
from sweeps.cli.arguments import Format, Out
from sweeps.cli.sweep_commands import conclude, resumable

app = typer.Typer()

QUESTION = (
    "Light haze is plentiful, but the dehazer will meet patchy and dense haze. How much of each should "
    "it train on? The demo finds out by training for real, on photos under synthetic haze."
)
NEXT = """\
This haze is synthetic, so these scores say nothing about real haze.
Next, on your own data:
  hazesweep init mixing_ratio   # then point its sources at your datasets
  hazesweep check mixing_ratio.yaml && hazesweep run mixing_ratio.yaml"""


@app.command()
def demo(out: Out = None, format: Format = "table") -> None:
    """Run a whole mixture search on built-in data, with no download, account or GPU."""
    out, width = out or Path("runs/demo"), shutil.get_terminal_size((1000, 0)).columns
    print(textwrap.fill(QUESTION, width), file=sys.stderr)
    with resumable() as progress:
        report = sweeps.demo(out, progress)
    conclude(sweeps.leaderboard(out), format)
    ending = [textwrap.fill(report.sentence, width), NEXT, f"Open the report: {report.path}"]
    print("", "\n\n".join(ending), sep="\n", file=sys.stdout if format == "table" else sys.stderr)
