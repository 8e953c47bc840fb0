"""Commands that send a sweep to a cluster, watch it, stop it and fetch it."""

import typer

import sweeps
from sweeps.cli.arguments import Format, RunPath
from sweeps.cli.output import duration, print_json

app = typer.Typer()


@app.command()
def status(run: RunPath, format: Format = "table") -> None:
    """Where a run stands."""
    found = sweeps.status(run)
    if format == "json":
        print_json(found)
        return
    hint = " (the command that started it continues it)" if found.state == "interrupted" else ""
    counts = ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in found.trials.items())
    print(f"{found.name}: {found.state}{hint}")
    print(f"Configurations: {counts or 'none yet'}, of {found.planned} planned")
    for trial in found.running:
        print(f"  {trial.trial} seed {trial.seed}: step {trial.step:,} of {trial.steps:,}")
    if found.best is not None:
        print(f"Highest on the leaderboard: {found.best}, {found.best_score:.4g}")
    print(f"Spent: {duration(found.seconds)} in trials that ended, {found.gpu_hours:.1f} GPU-hours")
