"""Commands that send a sweep to a cluster, watch it, stop it and fetch it."""

import shlex
import sys
import time
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

import sweeps
from sweeps.cli.arguments import Format, Overrides, RunPath, SweepPath, flag, option
from sweeps.cli.output import print_json, print_result
from sweeps.cli.progress import reporting
from sweeps.cli.sweep_commands import conclude, resumable
from sweeps.commands.status import Status
from sweeps.common.text import duration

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
def status(
    run: RunPath,
    watch: Annotated[bool, flag("--watch", "Keep refreshing until the sweep stops.")] = False,
    interval: Annotated[
        float, typer.Option(min=0.1, metavar="SECONDS", help="The time between refreshes.")
    ] = 10,
    format: Format = "table",
) -> None:
    """Show a sweep's progress: its cluster job, its trials, the best score and the time left."""
    console, shown = Console(), None
    while True:
        found = sweeps.status(run)
        if format == "json":
            # Watching gives one object to a line.
            print(found.model_dump_json(), flush=True) if watch else print_json(found)
        elif (text := "\n".join(_described(found))) != shown:
            if watch:
                console.clear()
            print(shown := text, flush=True)
        if not watch or found.state in ("finished", "interrupted", "failed"):
            return
        time.sleep(interval)


def _described(found: Status) -> list[str]:
    hint = " (run the same command again to continue it)" if found.state in ("interrupted", "failed") else ""
    lines = [f"{found.name}: {found.state}{hint}"]
    if queue := found.queue:
        limit = "" if queue.seconds_left is None else f", {duration(queue.seconds_left)} to its time limit"
        lines.append(f"Job {queue.job}: {queue.detail}{limit}")
    if found.planned:
        counts = ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in found.trials.items())
        lines.append(f"Configurations: {counts or 'none yet'}, of {found.planned} planned")
        for trial in found.running:
            lines.append(f"  {trial.trial} seed {trial.seed}: step {trial.step:,} of {trial.steps:,}")
        if found.best is not None:
            lines.append(f"Highest on the leaderboard: {found.best}, {found.best_score:.4g}")
        lines.append(
            f"Spent: {duration(found.seconds)} in trials that ended, {found.gpu_hours:.1f} GPU-hours"
            + (f", and {found.idle_gpu_hours:.1f} more on idle GPUs" if found.idle_gpu_hours >= 0.05 else "")
        )
    if found.seconds_left is not None:
        lines.append(f"Left: about {duration(found.seconds_left)}, if no trial is pruned")
    return lines + [line for line in (found.failure, found.note) if line]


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
