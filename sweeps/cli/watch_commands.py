"""Commands that show a sweep while it runs."""

import time
from typing import Annotated

import typer
from rich.console import Console

import sweeps
from sweeps.cli.arguments import Format, RunPath, flag, option
from sweeps.cli.output import print_json
from sweeps.commands.logs import Request, answers
from sweeps.commands.status import RunningTrial, Status
from sweeps.common.text import duration, gpu_hours_line, printable, setting
from sweeps.record.output import LogLine

app = typer.Typer()


@app.command()
def status(
    run: RunPath,
    watch: Annotated[bool, flag("--watch", "Keep refreshing until the sweep stops.")] = False,
    interval: Annotated[
        float, typer.Option(min=0.1, metavar="SECONDS", help="The time between refreshes.")
    ] = 10,
    format: Format = "table",
) -> None:
    """Show a sweep's progress: its cluster job, its running trials, the best score and the cost."""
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
        state, *reasons = queue.detail.split("\n")
        lines += [f"Job {queue.job}: {state}{limit}", *reasons]
    if found.planned:
        counts = ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in found.trials.items())
        lines.append(f"Configurations: {counts or 'none yet'}, of {found.planned} planned")
        lines += map(printable, _running(found.running))
        if found.best is not None:
            lines.append(f"Highest on the leaderboard: {found.best}, {found.best_score:.4g}")
        bill = f"; {gpu_hours_line(found.gpu_hours, found.held_gpu_hours)}" if found.held_gpu_hours else ""
        lines.append(f"Spent: {duration(found.seconds)} in trials that ended{bill}")
    if found.seconds_left is not None:
        lines.append(f"Left: about {duration(found.seconds_left)}, if no trial is pruned")
    return lines + [line for line in (found.failure, found.note) if line]


def _running(trials: list[RunningTrial]) -> list[str]:
    """Trials that share their running job, as branches share a trunk, are shown as one."""
    by_job: dict[str, list[RunningTrial]] = {}
    for trial in trials:
        by_job.setdefault(trial.job, []).append(trial)
    lines = []
    for first, *others in by_job.values():
        facts = [f"step {first.step:,} of {first.steps:,}"]
        if first.loss is not None:
            facts.append(f"loss {first.loss:.4g}")
        if first.steps_per_second is not None:
            facts.append(f"{first.steps_per_second:.{1 if first.steps_per_second >= 1 else 2}f} steps/s")
        shared = f" (shared with {len(others)} more)" if others else ""
        lines.append(f"  {first.trial} seed {first.seed}{shared}: {', '.join(facts)}")
        common = {k: v for k, v in first.params.items() if all(each.params.get(k) == v for each in others)}
        if common:
            lines.append("    " + ", ".join(f"{path}={setting(value)}" for path, value in common.items()))
        for metric in dict.fromkeys(metric for means in first.metrics.values() for metric in means):
            scores = (
                f"{name} {means[metric]:.4g}" for name, means in first.metrics.items() if metric in means
            )
            lines.append(f"    {metric} at step {first.validated_step:,}: {', '.join(scores)}")
    return lines


@app.command()
def logs(
    run: RunPath,
    trial: Annotated[str, typer.Argument(metavar="TRIAL", help="A label from the leaderboard, like t001.")],
    seed: Annotated[int | None, option("N", "Show only this seed.", default="all")] = None,
    follow: Annotated[bool, flag("--follow", "Keep printing until the trial ends.")] = False,
    format: Format = "table",
) -> None:
    """Show what one trial printed, and its traceback."""

    def show(line: LogLine) -> None:
        # Following gives one object to a line.
        print(line.model_dump_json() if format == "json" else line, flush=True)

    found = sweeps.logs(run, trial, seed, show if follow else None)
    if format == "json" and not follow:
        print_json(found)
    elif format != "json" and not (follow and found.lines):
        print(found if found.lines else f"{printable(found.trial)} has not started.")


@app.command(hidden=True)
def read_logs(request: str) -> None:
    """Answer one request of `logs`, inside a pod."""
    print(next(answers(Request.model_validate_json(request))).model_dump_json())
