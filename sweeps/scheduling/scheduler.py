"""The scheduler: one pure function from the record and the free slots to what happens next."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from lightning_modules.jobs.schema import Job
from sweeps.config.configuration import Configuration
from sweeps.record.checkpoints import unneeded_checkpoints
from sweeps.record.entries import ConfigurationEntry, Discarded, Entry, Lost, Stopped, Trial
from sweeps.record.record import Record
from sweeps.scheduling.failures import reason_to_stop
from sweeps.scheduling.spending import with_allowance
from sweeps.search.base import Request, Search
from sweeps.search.pruning import decide_pruning


class Decision(NamedTuple):
    """Either entries to append, or a job to start, or nothing to do until a running job ends."""

    entries: Sequence[Entry] = ()
    start: tuple[Trial, Job] | None = None
    """The job, and the trial that it is started for. Other trials may share it."""
    is_complete: bool = False
    """Whether no job is running and the search wants no more."""


def schedule(search: Search, record: Record, free_slots: int, running: Collection[Job]) -> Decision:
    """Decide what happens next. The caller carries that out, and calls again until nothing is left to do.

    Args:
        search: Says which trials it wants, and holds the budget.
        record: Everything that has happened so far. It is not changed.
        free_slots: How many more jobs could run now. With 0, only the results so far are acted on.
        running: The jobs in the other slots, as this function returned them.
    """
    if entries := _consequences(record):
        return Decision(entries)
    if not free_slots:
        return Decision()
    for wanted in search.ask(record, free_slots + len(running)):
        if not isinstance(wanted, list):
            return Decision([wanted])
        if entries := _unrecorded(search, record, wanted):
            return Decision(entries)
        for request in wanted:
            trial = record.find_trial(request.key, request.seed, request.purpose)
            if trial and trial.key in record.open_trials and record.trial_status(trial) == "waiting":
                job = with_allowance(
                    _next_job(search, record, trial), search.budget, record, free_slots, running
                )
                return Decision(start=(trial, job) if job and not record.stop_cause else None)
    return Decision(is_complete=not running)


def _consequences(record: Record) -> list[Entry]:
    """What follows from the latest results: retraining, pruning, deleting checkpoints, or a stop."""
    if record.lost_checkpoint:
        return [Lost(job=record.lost_checkpoint)]
    for number in record.recently_changed:
        if decision := decide_pruning(record, number):
            return [decision]
    if unneeded := unneeded_checkpoints(record, record.recently_changed):
        return [Discarded(jobs=unneeded)]
    ended = record.last_ended
    if ended and not record.stop_cause and (cause := reason_to_stop(record, ended.job, ended.outcome)):
        return [Stopped(cause=cause)]
    return []


def _unrecorded(search: Search, record: Record, requests: list[Request]) -> list[Entry]:
    """The entries for those of the requested configurations and trials that the record lacks."""
    configurations: dict[str, ConfigurationEntry] = {}
    trials: dict[tuple[str, int, bool], Trial] = {}
    free_numbers = record.free_numbers()
    for request in requests:
        key, seed, purpose = request.key, request.seed, request.purpose
        if key not in configurations and (configuration := record.updated(key, request.configuration)):
            number = record.numbers.get(key) or next(free_numbers)
            label = _label(number, configuration, has_space=bool(search.space.sweep.space))
            configurations[key] = ConfigurationEntry(
                number=number, key=key, label=label, configuration=configuration
            )
        entry = configurations.get(key) or record.configurations[record.numbers[key]]
        if not record.find_trial(key, seed, purpose) and record.status(entry.number) != "pruned":
            trials[key, seed, purpose == "test"] = record.new_trial(
                entry.number, seed, purpose, entry.configuration, request.fold
            )
    return [*configurations.values(), *trials.values()]


def _label(number: int, configuration: Configuration, has_space: bool) -> str:
    if configuration.origin == "train":
        return "train"
    names = " = ".join(configuration.rows)
    if names and not has_space:
        return names
    reasons = "branch" if configuration.is_branch else " = ".join(configuration.reasons)
    return " ".join(filter(None, [f"t{number:03}", names, reasons]))


def _next_job(search: Search, record: Record, trial: Trial) -> Job:
    configuration = record.configurations[trial.number].configuration
    held_out = record.header.on_fold(trial.fold).held_out
    if trial.purpose == "test":
        job = configuration.settings.test_job(trial.seed, held_out)
    else:
        # The file of starting weights may have moved since the configuration was recorded.
        weights = configuration.weights and search.space.configuration(configuration.point).weights
        jobs = configuration.settings.jobs(trial.seed, weights, trial.rungs, held_out)
        index = trial.jobs.index(record.current_job(trial))
        job = jobs[index]
        while job.parent in record.discarded:
            # The parent checkpoint was deleted, so retrain from the nearest surviving ancestor.
            index -= 1
            job = job.model_copy(update={"parent": jobs[index].parent, "first_step": jobs[index].first_step})
    return job.model_copy(update={"tiles": record.tiles, "fold": trial.fold})
