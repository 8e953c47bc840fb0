"""What is to be trained: the search's proposals, then the finalists' fresh seeds, then their test scores."""

from collections.abc import Iterable

from lightning_modules.jobs.schema import Job
from sweeps.config.configuration import Configuration
from sweeps.planning.plan import Plan
from sweeps.record.checkpoints import discard_unneeded
from sweeps.record.entries import ConfigurationEntry, Finalists, Lost, PruningDecision, Purpose, Trial
from sweeps.record.record import BROKEN, OPEN
from sweeps.record.writer import RecordWriter
from sweeps.search.early_stopping import passes, rung_score, rungs
from sweeps.search.finalists import choose_finalists


class Agenda:
    def __init__(self, plan: Plan, writer: RecordWriter) -> None:
        self._plan = plan
        self._writer = writer
        self._record = writer.record
        self.open: dict[tuple[int, int, Purpose], Trial] = {}
        self.ended: set[tuple[int, int, Purpose]] = set()
        if plan.search.adaptive:
            for number, row in self._record.configurations.items():
                if row.configuration.origin not in ("train", "external"):
                    self._queue(number, plan.seeds, "search")
        else:
            while self._ask_search():
                pass

    def extend(self) -> bool:
        """Add to what is open, if that can be done now. True if it is worth asking again."""
        return self._ask_search() or (not self.open and self._queue_finals())

    def next_job(self, trial: Trial) -> Job:
        configuration = self._record.configurations[trial.number].configuration
        if trial.purpose == "test":
            return configuration.settings.test_job(trial.seed)
        # Resolved afresh, since the file of starting weights may have moved.
        weights = configuration.weights and self._plan.space.configuration(configuration.point).weights
        jobs = configuration.settings.jobs(trial.seed, weights, trial.rungs)
        index = trial.jobs.index(self._record.current_job(trial))
        job = jobs[index]
        while job.parent in self._record.discarded:
            # This trial came after those that it shares a beginning with had moved on. It trains that again.
            index -= 1
            job = job.model_copy(update={"parent": jobs[index].parent, "first_step": jobs[index].first_step})
        return job

    def settle(self, number: int) -> list[Trial]:
        """Judge the row at any rung that it has reached, and return its trials that have now ended."""
        record = self._record
        for step in record.configurations[number].configuration.rungs:
            if (
                number not in record.decisions[step]
                and (score := rung_score(record, number, step)) is not None
            ):
                # All its seeds have gone on already if the earlier judgement's line was deleted from the log.
                judged = [trial for trial in record.trials[number].values() if step in trial.rungs]
                passed = passes(record, step, score) or all(
                    record.has_gone_past(each, step) for each in judged
                )
                self._writer.append(PruningDecision(number=number, step=step, score=score, passed=passed))
        discard_unneeded(self._writer, number)
        # Once a row cannot be ranked, its other seeds are not worth starting.
        still_open = ("running",) if record.status(number) in BROKEN else OPEN
        trials = [*record.trials[number].values(), *record.tests[number].values()]
        over = [
            trial
            for trial in trials
            if trial.key in self.open and record.trial_status(trial) not in still_open
        ]
        for trial in over:
            del self.open[trial.key]
            self.ended.add(trial.key)
        return over

    def train_again(self, job: str) -> None:
        """Reopen the trials that need this job, whose checkpoint is damaged or missing."""
        self._writer.append(Lost(job=job))
        self.reopen(self._record.trials_by_job[job])

    def reopen(self, trials: Iterable[Trial]) -> None:
        """Take up again those of these trials that the record no longer counts as ended."""
        record = self._record
        for trial in trials:
            if record.trial_status(trial) in OPEN:
                self.open[trial.key] = trial
                self.ended.discard(trial.key)
                # Its scoring on the test split is queued again once nothing else is open.
                self.open.pop((trial.number, trial.seed, "test"), None)

    def _ask_search(self) -> bool:
        configuration = self._plan.search.propose(self._record)
        if configuration is None:
            return False
        key = configuration.settings.key
        number = self._record.number_for(key)
        known = (
            self._record.configurations[number].configuration
            if number in self._record.configurations
            else None
        )
        if known is not None:
            configuration = _merged(known, configuration)
        elif self._plan.stops_early:
            configuration = configuration.model_copy(update={"rungs": rungs(configuration.settings)})
        if configuration != known:
            label = self._label(number, configuration)
            self._writer.append(
                ConfigurationEntry(number=number, key=key, label=label, configuration=configuration)
            )
        self._queue(number, self._plan.seeds, "search")
        return True

    def _label(self, number: int, configuration: Configuration) -> str:
        if configuration.origin == "train":
            return "train"
        names = " = ".join(configuration.rows)
        if names and not self._plan.space.sweep.space:
            return names
        roles = "branch" if configuration.is_branch else " = ".join(configuration.reasons)
        return " ".join(filter(None, [f"t{number:03}", names, roles]))

    def _queue_finals(self) -> bool:
        record, seeds = self._record, self._plan.fresh_seeds
        if not seeds:
            return False
        finalists = Finalists(numbers=choose_finalists(record), seeds=seeds)
        if finalists.numbers != record.finalists.numbers or (
            finalists.numbers and finalists != record.finalists
        ):
            self._writer.append(finalists)
        trained = [n for n in finalists.numbers if not record.configurations[n].configuration.is_external]
        for number in trained:
            self._queue(number, seeds, "confirm")
        repeats = (
            trial for number in trained for trial in record.crashes(number) if trial.purpose == "confirm"
        )
        if not self.open and record.header.has_test_split and not any(repeats):
            # Only now is the order fixed.
            for number in trained:
                self._queue(number, list(record.ranked_results(number)), "test")
        return bool(self.open)

    def _queue(self, number: int, seeds: list[int], role: Purpose) -> None:
        configuration = self._record.configurations[number].configuration
        queued = self._record.tests[number] if role == "test" else self._record.trials[number]
        for seed in seeds:
            if seed not in queued and self._record.status(number) != "pruned":
                self._writer.append(Trial.of(number, seed, role, configuration))
            if seed in queued and queued[seed].key not in self.ended:
                self.open[queued[seed].key] = queued[seed]
        self.settle(number)


def _merged(known: Configuration, proposed: Configuration) -> Configuration:
    """What `train` ran takes its place in the sweep, and a row keeps every role that it has been given."""
    if proposed.origin == "train":
        return known
    base = proposed if known.origin in ("train", proposed.origin) and not proposed.reasons else known
    roles = list(dict.fromkeys(known.reasons + proposed.reasons))
    return base.model_copy(update={"reasons": roles, "rungs": known.rungs})
