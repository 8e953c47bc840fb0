"""Checks that a sweep may continue in a run folder. It may add trials, but not change recorded ones."""

from collections.abc import Iterator
from typing import Any

from data_shards.common.plugins.code import using
from data_shards.errors import InputError
from lightning_modules.jobs.own_code import OWN_PARTS
from sweeps.common.paths import CODE_NAME, HEADER_NAME
from sweeps.config.configuration import Settings
from sweeps.evaluation.measurement import metric_record
from sweeps.planning.plan import Plan
from sweeps.record.code_copy import plugin_metrics, references_of, run_code
from sweeps.record.entries import Protocol
from sweeps.record.record import Record, is_free, read_record
from sweeps.record.weights_copy import weights_copy
from sweeps.search.branches import branch


def scoring_protocol(plan: Plan) -> Protocol:
    metrics = {name: metric_record(name) for name in plan.runtime.metrics}
    detection = plan.detection.record() if plan.detection else None
    return Protocol(metrics=metrics, resize=plan.runtime.resize, detection=detection)


def earlier_record(plan: Plan) -> Record | None:
    """The record to continue, or None if the run folder is free."""
    if not (plan.out / HEADER_NAME).exists():
        if not is_free(plan.out):
            raise InputError(f"{plan.out} exists and is not a run folder. Name another with --out.")
        return None
    record = read_record(plan.out)
    _refuse_changed_code(plan, record)
    with using(plan.file.code):
        difference = next(_differences(plan, record), None)
    if difference:
        raise InputError(
            f"{plan.out} holds a different sweep from {plan.file.path}: {difference}. "
            "Nothing was changed. Undo that, or name another run folder with --out."
        )
    return record


def _refuse_changed_code(plan: Plan, record: Record) -> None:
    """Refuse a plugin that changed after it produced results. Changes to comments are allowed."""
    code, copy = plan.file.code, run_code(record)
    users = dict.fromkeys(plugin_metrics(record), "its scores")
    for number, entry in record.configurations.items():
        references = references_of(entry.configuration.settings)
        if references and not entry.configuration.is_external and _has_progress(record, number):
            users = dict.fromkeys(references, entry.label) | users
    for reference in sorted(users.keys() & code.names):
        for place in code.changes_since(copy, reference):
            kept = plan.out / CODE_NAME / place
            change = f"{code.origins[place]} has changed" if place in code.files else f"{place} has gone"
            undo = f"Restore it from {kept}" if place in copy.files else f"There is no {kept}. Undo that"
            raise InputError(
                f"{change} since {plan.out} used it for {users[reference]}. "
                f"Nothing was changed. {undo}, or name another run folder with --out."
            )


def _has_progress(record: Record, number: int) -> bool:
    return any(
        record.job_checkpoint(job).exists()
        or (job in record.outcomes and record.outcomes[job].status in ("finished", "diverged"))
        for trial in record.trials[number].values()
        for job in trial.jobs
    )


def _differences(plan: Plan, record: Record) -> Iterator[str]:
    header, sweep = record.header, plan.file.sweep
    yield from _changes("name", header.name, sweep.name)
    yield from _changes("sources", sorted(header.sources), sorted(plan.sources))
    for name, source in plan.sources.items():
        yield from _changes(f"sources.{name}.role", header.sources[name].role, source.role)
        if header.sources[name].checksum != source.manifest.checksum:
            yield f"the images or splits of sources.{name} have changed"
    yield from _changes("train_on", header.sweep.get("train_on", "train"), sweep.train_on)
    if header.folds or sweep.search.folds not in (None, 1):
        yield from _changes(
            "search.folds", header.sweep["search"].get("folds") or "unset", sweep.search.folds or "unset"
        )
    yield from _changes(
        "objective", *(each.model_dump(exclude={"tolerance"}) for each in (header.objective, sweep.objective))
    )
    if (header.protocol.detection is None) != (plan.detection is None):
        yield f"`detection` has been {'added' if plan.detection else 'removed'}"
    protocols = header.protocol, scoring_protocol(plan)
    unscored = {"metrics": {"__all__": {"needs_reference"}}}
    yield from _changes("", *(each.model_dump(exclude=unscored) for each in protocols))
    for seed in sweep.seeds:
        if record.header_for(seed).held_out != header.held_out:
            yield f"seed {seed} was a fresh seed with other validation scenes, and is now in `search.seeds`"
    is_single = plan.search.examples[0].origin == "train"
    for number, entry in record.configurations.items():
        point, origin = entry.configuration.point, entry.configuration.origin
        if origin == "external":
            continue
        if (origin == "train") != is_single and (point or plan.search.space.dimensions):
            yield (
                "it holds a single training run"
                if origin == "train"
                else "it holds a search, and this is `train`"
            )
        if record.status(number) == "pruned" and not plan.search.prunes:
            yield f"{entry.label} was stopped early, and now every trial is to be trained in full"
        if origin != "train" and (path := plan.search.space.excludes(entry.configuration)) is not None:
            was = (
                f"with {path} = {point[path]}, which is no longer"
                if path in point
                else f"without {path}, which is now"
            )
            yield f"{entry.label} was run {was} in the sweep"
        with plan.file.located():
            now = (
                branch(plan.search.space, point, entry.configuration.settings.branch)
                if origin == "branch"
                else plan.search.space.configuration(point)
            ).settings
        if now.model == entry.configuration.settings.model:
            _refuse_another_recipe(plan, entry.label, entry.configuration.settings, now)
        if now.weights_sha256 != entry.configuration.settings.weights_sha256:
            copy = weights_copy(plan.out, entry.configuration.settings.weights_sha256)
            kept = f" (the run keeps a copy of the earlier ones in {copy})" if copy else ""
            yield f"in {entry.label}, the starting `weights` have changed{kept}"
        for change in _changes("", entry.configuration.settings.model_dump(), now.model_dump()):
            yield f"in {entry.label}, {change}"
        seeds = {
            seed for seed, each in record.trials[number].items() if each.purpose == "search" and not each.fold
        }
        if dropped := seeds - {sweep.trial.seed, *sweep.seeds}:
            yield f"{entry.label} was run on seed {min(dropped)}, which is no longer in the sweep"


def _refuse_another_recipe(plan: Plan, label: str, before: Settings, now: Settings) -> None:
    was_own, is_own = (any(stage.part in OWN_PARTS for stage in each.stages) for each in (before, now))
    if is_own and not was_own:
        raise InputError(
            f"In {plan.out}, {label} was trained by hazesweep's recipe, and the model's `training_step` was "
            "not used. It would be now, so the scores could not be compared. Nothing was changed. "
            "Name another run folder with --out."
        )


def _changes(path: str, before: Any, now: Any) -> Iterator[str]:
    if before == now:
        return
    if path == "stages" and len(before) == len(now):
        for index, stages in enumerate(zip(before, now, strict=True)):
            yield from _changes(f"stages[{index}]" if len(now) > 1 else "", *stages)
    elif path == "stages":
        yield f"there were {len(before)} stage(s) and there are now {len(now)}"
    elif isinstance(before, dict) and isinstance(now, dict) and not path.endswith("mixture"):
        for key in {**before, **now}:
            yield from _changes(f"{path}.{key}".lstrip("."), before.get(key, "unset"), now.get(key, "unset"))
    else:
        yield f"{path} was {before} and is now {now}"
