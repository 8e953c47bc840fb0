"""Commands that write, check or run a sweep file, and the demo, which runs a built-in one."""

import shlex
import shutil
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

import sweeps
from data_shards.common.progress import Progress
from data_shards.errors import InputError
from sweeps.analysis.leaderboard import Leaderboard
from sweeps.cli.arguments import Format, Out, Overrides, SweepPath, flag, option
from sweeps.cli.doctor_view import print_diagnosis
from sweeps.cli.leaderboard_view import print_leaderboard
from sweeps.cli.output import print_json, print_result, print_table
from sweeps.cli.plan_view import print_plan
from sweeps.cli.progress import reporting
from sweeps.commands.init import recipes
from sweeps.scheduling.pausing import EXIT_STATUS, Paused, stopping_on_signals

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


@app.command()
def init(
    recipe: Annotated[str | None, typer.Argument(help="Leave it out to list the recipes.")] = None,
    out: Annotated[Path | None, option("FILE", "The file to write.", default="<recipe>.yaml")] = None,
    quick: Annotated[bool, flag("--quick", "A variant that takes minutes on a CPU.")] = False,
    source: Annotated[list[str] | None, option("NAME=PATH", "Where one of the recipe's datasets is.")] = None,
    format: Format = "table",
) -> None:
    """Write a commented sweep file to start from."""
    if recipe is None and format == "json":
        print_json([{"name": name, "question": question} for name, question in recipes().items()])
    elif recipe is None:
        print_table(["recipe", "what it asks"], recipes().items(), (0, 1))
    else:
        path = sweeps.init(recipe, out, quick, dict(map(_name_and_path, source or ())))
        wrote = f"Wrote {path}. Point its sources at your datasets, then:"
        commands = "  hazesweep check {0} && hazesweep run {0}".format(shlex.quote(str(path)))
        print_result({"file": path}, format, wrote, commands)


def _name_and_path(assignment: str) -> tuple[str, str]:
    name, _, path = assignment.partition("=")
    if not path:
        raise InputError(f"--source {assignment}: write it as name=path, as in nh_haze=data/NH-HAZE.")
    return name, path


@app.command()
def check(
    sweep: SweepPath,
    out: Out = None,
    overrides: Overrides = None,
    cluster: Annotated[Path | None, option("PROFILE", "Check the resources against this cluster.")] = None,
    format: Format = "table",
) -> None:
    """Validate and dry-run a sweep file. Show its plan, its cost and a picture of augmented crops."""
    with reporting() as progress:
        checked = sweeps.check(sweep, out, overrides or (), progress, cluster)
    (print_json if format == "json" else print_plan)(checked)


@app.command()
def doctor(
    sweep: Annotated[
        Path | None, typer.Argument(metavar="[SWEEP]", help="Time this sweep file's model, crop and batch.")
    ] = None,
    overrides: Overrides = None,
    format: Format = "table",
) -> None:
    """Test this machine's GPUs and driver on every training method, and time the speed options."""
    with reporting() as progress:
        diagnosis = sweeps.doctor(sweep, overrides or (), progress)
    (print_json if format == "json" else print_diagnosis)(diagnosis)
    if not diagnosis.passed:
        raise typer.Exit(1)


@app.command()
def train(sweep: SweepPath, out: Out = None, overrides: Overrides = None, format: Format = "table") -> None:
    """Train the sweep file's `trial` section once, without Ray."""
    with resumable() as progress:
        board = sweeps.train(sweep, out, overrides or (), progress)
    conclude(board, format)


@app.command()
def run(
    sweep: SweepPath,
    out: Out = None,
    overrides: Overrides = None,
    address: Annotated[
        str | None, option("HOST:PORT", "Join this Ray cluster, or `auto`, from one of its nodes.")
    ] = None,
    format: Format = "table",
) -> None:
    """Start the sweep, or continue it."""
    with resumable() as progress:
        board = sweeps.run(sweep, out, overrides or (), progress, address)
    conclude(board, format)


@contextmanager
def resumable() -> Iterator[Progress]:
    try:
        with stopping_on_signals(), reporting() as progress:
            yield progress
    except (KeyboardInterrupt, Paused) as stop:
        print("Stopped. The same command continues from the last checkpoints.", file=sys.stderr)
        raise typer.Exit(EXIT_STATUS if isinstance(stop, Paused) else 130) from None


def conclude(board: Leaderboard, format: str) -> None:
    print_leaderboard(board, format)
    print(f"Run folder: {board.folder}", file=sys.stderr)
    if board.crashed:
        print(
            f"error: {len(board.crashed)} configuration(s), such as {board.crashed[0]}, had a trial that "
            "failed, so the sweep is not complete. The same command tries those trials again.\n"
            f"To see why: {shlex.join(['hazesweep', 'logs', str(board.folder), board.crashed[0]])}",
            file=sys.stderr,
        )
        raise typer.Exit(1)
    if not any(row.status == "finished" for row in board.rows):
        print("error: no trial finished.", file=sys.stderr)
        raise typer.Exit(1)
