"""Prints the results of `check`."""

import math
from typing import TYPE_CHECKING

from rich.filesize import decimal

from sweeps.cli.output import print_table
from sweeps.common.text import duration, gpu_hours_line, printable, setting

if TYPE_CHECKING:
    from sweeps.planning.caching import Decoding
    from sweeps.planning.checking import Checked
    from sweeps.planning.sizes import Forecast, SizeForecast

MAX_LISTED = 30


def print_plan(checked: "Checked") -> None:
    sources = checked.sources
    counts = ["train", "val", "test", "masked"]
    print_table(
        [
            "source",
            "role",
            *counts,
            "folds",
            "weight in\nobjective",
            "draws of\neach image",
            "shards",
            "decoded",
        ],
        [
            [
                name,
                source.role,
                *(f"{count:,}" for count in [*source.splits.values(), source.masked]),
                str(len(source.fold_scenes)),
                "if worst" if source.objective_weight is None else f"{source.objective_weight:.2f}",
                " to ".join(dict.fromkeys(f"{count:,.{int(0 < count < 10)}f}" for count in source.repeats)),
                decimal(source.shard_bytes),
                decimal(source.decoded_bytes),
            ]
            for name, source in sources.items()
        ],
        text_columns=(0, 1),
    )
    if folded := {name: each.fold_scenes for name, each in sources.items() if len(each.fold_scenes) > 1}:
        sizes = ", ".join(f"{scenes[1]} of {name}" for name, scenes in folded.items())
        print(
            "\n" + printable(f"The table counts fold 0. Each fresh seed validates on other scenes: {sizes}.")
        )
    if checked.decoding:
        _print_decoding(checked.decoding, checked.cache_budget)
    elif sum(source.decoded_bytes for source in sources.values()) > checked.cache_budget:
        print(f"\nThe cache can hold {decimal(checked.cache_budget)}. Some scored images will not fit in it.")
    if detection := checked.detection:
        photos = "{val:,} validation and {test:,} test photos".format(**detection.photos)
        classes = ", ".join(sorted(set(detection.classes.values())))
        print("\n" + printable(f"Detection: {detection.detector} on {photos}, for {classes}."))
    if paths := list(dict.fromkeys(path for params in checked.configurations for path in params)):
        print()
        listed = checked.configurations[:MAX_LISTED]
        print_table(
            paths, ([setting(params.get(path, "")) for path in paths] for params in listed), range(len(paths))
        )
        if checked.trials > MAX_LISTED:
            print(f"and {checked.trials - MAX_LISTED:,} more")
    each = checked.allocation
    repeats = f"{checked.trials:,} configuration(s) on {len(checked.seeds)} seed(s)"
    slots = f"{each.slots} trial(s) at a time on {each.device}, {each.cpus} core(s) each"
    stopping = " Early stopping saves about half of the trials' steps." if checked.stops_early else ""
    print(f"\nPlan: {checked.method}, {repeats}, at most {checked.steps:,} steps.{stopping}\n")
    items = ([item["purpose"], f"{item['runs']:,}", f"{item['steps']:,}"] for item in checked.expenses)
    print_table(["purpose", "trials", "steps"], items)
    print()
    if checked.resolvable_margin is not None and checked.trials > 1:
        print(f"These scenes and seeds can resolve a margin of about {checked.resolvable_margin:.1f} dB.")
    print(f"Cost: {_cost(checked)}; {slots}.")
    if checked.forecast:
        _print_forecast(checked.forecast)
    if checked.finished:
        print(f"{checked.out} already holds {checked.finished} finished configuration(s), which are kept.")
    if checked.picture:
        print(f"Augmented crops: {checked.picture}")


def _cost(checked: "Checked") -> str:
    if (size := checked.forecast and checked.forecast.requested) and size.seconds:
        hours = gpu_hours_line(size.gpu_hours or 0, size.held_gpu_hours or 0)
        return f"about {duration(size.seconds)}, {hours}"
    if checked.seconds is None:
        return "not known in hours, with no GPU here to time"
    gpu_hours = f", {checked.gpu_hours:,.1f} GPU-hours" if checked.allocation.gpus and checked.seconds else ""
    return f"about {duration(checked.seconds)}{gpu_hours}"


def _print_forecast(forecast: "Forecast") -> None:
    requested, suggested = forecast.requested, forecast.suggested
    is_timed = requested.seconds is not None

    def row(size: "SizeForecast") -> list[str]:
        held = (size.held_gpu_hours or 0) if is_timed else size.held_run_lengths
        time = duration(size.seconds or 0) if is_timed else f"{size.run_lengths:,.1f}"
        marks = [mark for mark, each in (("requested", requested), ("suggested", suggested)) if each == size]
        amounts = (f"{amount:,.1f}" for amount in (held * (1 - size.idle_share), held))
        shape = f"{size.nodes} x {size.gpus_per_node}"
        return [shape, str(size.slots), time, *amounts, f"{size.idle_share:.0%}", ", ".join(marks)]

    time, unit = ("time", "GPU-hours") if is_timed else ("time in\nrun-lengths", "GPU-run-\nlengths")
    print()
    headers = ["nodes x\nGPUs", "trials\nat once", time, f"{unit}\nused", f"{unit}\nheld", "idle", ""]
    print_table(headers, map(row, forecast.sizes), text_columns=(0, 6))
    print()
    if not is_timed:
        print("A run-length is the time of one whole trial. A site charges for the GPUs that are held.")
    if parts := [
        f"{share:.0%} while {what}" for what, share in requested.idle_while.items() if share >= 0.005
    ]:
        print(f"As requested, {requested.idle_share:.0%} of the GPUs' time is idle: {', '.join(parts)}.")
    if suggested != requested:
        cheaper = 1 - suggested.held_run_lengths / requested.held_run_lengths
        print(
            f"To waste least, set `nodes: {suggested.nodes}` and `gpus_per_node: {suggested.gpus_per_node}` "
            f"in the profile. That costs {cheaper:.0%} less, and takes "
            f"{suggested.run_lengths / requested.run_lengths:.1f} times as long."
        )


def _print_decoding(decoding: "Decoding", capacity: int) -> None:
    shares = ", ".join(f"{int(100 * share)}% of {name}" for name, share in decoding.cached_shares.items())
    print("\n" + printable(f"The cache on this machine can hold {decimal(capacity)}, which serves {shares}."))
    print("The other training images are decoded for every crop.")
    if decoding.holds_gpu_back:
        milliseconds = 1000 * decoding.seconds_per_step
        print(f"Decoding will hold back a GPU that needs less than {milliseconds:,.0f} ms for a step.")
    budget = math.ceil(decoding.needed_bytes / 10**9)
    print(
        f"To cache them all, set HAZESWEEP_CACHE_BUDGET={budget}GB and point HAZESWEEP_SCRATCH at a disk "
        "with that much room, or set `resize`. More `resources.loader_workers` also help."
    )
