"""Commands that send a sweep to a cluster, stop it and fetch it."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

import sweeps
from sweeps.cli.arguments import Format, Overrides, RunPath, SweepPath, flag, option
from sweeps.cli.output import print_json, print_result
from sweeps.cli.progress import reporting
from sweeps.cli.sweep_commands import conclude, resumable

app = typer.Typer()


@app.command()
def submit(
    sweep: SweepPath,
    cluster: Annotated[Path, option("PROFILE", "The cluster's profile.")],
    out: Annotated[Path | None, option("DIR", "The run folder.", default="runs/<name>, on storage")] = None,
    overrides: Overrides = None,
    dry_run: Annotated[bool, flag("--dry-run", "Print the script or manifest, and contact nothing.")] = False,
    format: Format = "table",
) -> None:
    """Start the sweep on Slurm or Kubernetes, or continue it there."""
    with reporting() as progress:
        done = sweeps.submit(sweep, cluster, out, overrides or (), dry_run, progress)
    if format == "json":
        print_json(done)
    elif dry_run:
        print(done.text, end="")
    else:
        print(f"Submitted job {done.job}, for {done.nodes} node(s) with {done.gpus_per_node} GPU(s) each.")
        print(f"Follow it with: hazesweep status --watch {shlex.quote(done.out)}")


@app.command()
def cancel(run: RunPath, format: Format = "table") -> None:
    """Stop a sweep, here or on a cluster, after its running trials have saved checkpoints."""
    done = sweeps.cancel(run)
    stopped = f"Stopped {done.stopped}. To continue the sweep, run the command that started it again."
    print_result(done, format, stopped if done.stopped else f"Nothing is running for {run}.")


@app.command()
def pull(
    run: RunPath,
    out: Annotated[Path | None, option("DIR", "Where the copy goes.", default="runs/<name>")] = None,
    format: Format = "table",
) -> None:
    """Copy a run's record and its winner's checkpoint off a cluster."""
    done = sweeps.pull(run, out)
    print_result(done, format, f"Record: {done.out}", f"Winner: {done.winner or 'no trial has finished'}")


@app.command(hidden=True)
def run_submitted() -> None:
    """Run the sweep inside a cluster job that `submit` created."""
    from sweeps.commands.run import run_submitted

    with resumable() as progress:
        board = run_submitted(progress)
    conclude(board, "table")


@app.command(hidden=True)
def pack(run: RunPath) -> None:
    """Write a run folder to standard output, for `pull` to read."""
    from sweeps.commands.pull import pack

    pack(run, sys.stdout.buffer)
