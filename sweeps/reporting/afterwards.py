"""Adds to a run's record what a table needs and the sweep did not compute: test scores, metrics and costs.

torch is imported only once something turns out to be missing.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from data_shards.common.plugins.code import Code, using
from data_shards.common.plugins.references import is_reference
from data_shards.common.progress import Progress
from data_shards.errors import InputError, unknown
from sweeps.analysis.comparability import common_header
from sweeps.analysis.costs import COSTS
from sweeps.analysis.means import Split, whole_sources
from sweeps.analysis.selection import choose
from sweeps.analysis.unscored import Rescoring, rescorings, untested_trials
from sweeps.common.paths import PathLike
from sweeps.record.additions import HAZY_TEST_JOB
from sweeps.record.code_copy import has_plugin_model, plugin_metrics, row_code, run_code
from sweeps.record.entries import Trial
from sweeps.record.record import Record, read_record

logger = logging.getLogger(__name__)


@dataclass
class Wanted:
    """What a table shows. `rows` and `top` are those of `choose`, and `run_code` lets a run's plugins run."""

    split: Split
    metrics: Sequence[str] = ()
    costs: Sequence[str] = ()
    rows: Sequence[str] = ()
    top: int | None = None
    run_code: bool = False
    retime: bool = False
    """Whether to measure latency again, because the machine was busy the last time."""

    def __post_init__(self) -> None:
        if self.split not in ("val", "test"):
            raise unknown("split", self.split, ("val", "test"))
        for name in self.costs:
            if name not in (*COSTS, "all"):
                raise unknown("cost", name, (*COSTS, "all"))
        asked = {*self.costs, *["latency"] * self.retime}
        self.costs = [name for name in COSTS if {name, "all"} & asked]


def read_runs(runs: Sequence[PathLike]) -> list[Record]:
    return list(map(read_record, {Path(each).resolve(): each for each in runs}.values()))


def paper_split(records: Sequence[Record]) -> Split:
    """The test split, or after a warning the validation split if the test split cannot be scored."""
    try:
        require_test_split(records, remedy="")
    except InputError as error:
        logger.warning("This uses the validation split, which is not for a paper: %s", error)
        return "val"
    return "test"


def require_test_split(records: Sequence[Record], remedy: str = " Use --split val.") -> None:
    for record in records:
        if not record.complete:
            raise InputError(
                f"{record.folder} has unfinished trials, and the test split is scored only once the ranking "
                "is final. Let the sweep end, or continue it with the command that started it."
            )
        if not (record.header.has_test_split or whole_sources(record.header)):
            raise InputError(f"no source of {record.folder} has a test split.{remedy}")


def completed(records: Sequence[Record], wanted: Wanted, progress: Progress) -> list[Record]:
    """The records, after adding whatever of `wanted` they lack. Rows that are skipped get a warning."""
    common_header(records)
    if wanted.split == "val" and not (wanted.metrics or wanted.costs):
        return list(records)
    if wanted.split == "test":
        require_test_split(records)
    numbers = {record: list(filter(record.is_ranked, record.configurations)) for record in records}
    if wanted.rows or wanted.top:
        rows = [each for row, _ in choose(records, wanted.rows, wanted.top) for each in (row, *row.twins)]
        numbers = {record: [row.number for row in rows if row.record is record] for record in records}
    records = [_completed(record, numbers[record], wanted, progress) for record in records]
    shared = common_header(records).protocol.metrics
    for name in wanted.metrics:
        if name not in shared and len(records) > 1:
            raise InputError(
                f"these runs did not all compute {name} in the same way. List them one at a time."
            )
    return records


def _completed(record: Record, numbers: Sequence[int], wanted: Wanted, progress: Progress) -> Record:
    plan = _Plan(record, numbers, wanted)
    # The code of a plugin may have changed since its scores were added.
    is_declared = all(name in record.additions.metrics and not is_reference(name) for name in plan.metrics)
    if not is_declared or plan.tests_hazy or plan.tests() or plan.rescorings() or plan.costs():
        plan = _carry_out(record.folder, numbers, wanted, progress)
    plan.warn_of_skipped_rows()
    return plan.record


class _Plan:
    """What is missing and can be computed. It notes the rows that have to be skipped, and why."""

    def __init__(self, record: Record, numbers: Sequence[int], wanted: Wanted) -> None:
        self.record, self.numbers, self.wanted = record, numbers, wanted
        own = record.header.protocol.metrics
        self.metrics = [name for name in dict.fromkeys(wanted.metrics) if name not in own]
        self._is_testing = wanted.split == "test" and record.header.has_test_split
        self._needing_code: dict[int, None] = {}
        self._lacking_weights: dict[int, None] = {}
        self._lacking_model: dict[int, None] = {}

    @property
    def tests_hazy(self) -> bool:
        is_allowed = self.wanted.run_code or not plugin_metrics(self.record)
        return self._is_testing and HAZY_TEST_JOB not in self.record.outcomes and is_allowed

    def tests(self) -> list[Trial]:
        trials = untested_trials(self.record, self.numbers) if self._is_testing else []
        able = self._able(trials, runs_metric_plugins=bool(plugin_metrics(self.record)))
        return [trial for trial in trials if trial.number in able]

    def rescorings(self) -> list[Rescoring]:
        work = rescorings(self.record, self.numbers, self.metrics, self.wanted.split) if self.metrics else []
        able = self._able([each.trial for each in work if each.trial], runs_metric_plugins=False)
        return [each for each in work if each.trial is None or each.trial.number in able]

    def costs(self) -> list[int]:
        if not self.wanted.costs:
            return []
        device, known = None, {} if self.wanted.retime else self.record.additions.costs
        if "latency" in self.wanted.costs:
            from sweeps.evaluation.costs import timing_device

            device = timing_device()
        return [
            number
            for number in self.numbers
            if (number not in known or device not in (None, known[number].device))
            and not self.record.configurations[number].configuration.is_outputs
            and self._may_run(number, runs_metric_plugins=False)
        ]

    def warn_of_skipped_rows(self) -> None:
        reasons = {
            "have no checkpoint here, and so lack some scores.": self._lacking_weights,
            "came from a folder of outputs. `hazesweep evaluate FOLDER RUN` gives their other scores.": (
                self._lacking_model
            ),
            "need your own code, and were skipped. Add --run-code to run the copy of it in the run folder.": (
                self._needing_code
            ),
        }
        for reason, numbers in reasons.items():
            if numbers:
                label = self.record.configurations[next(iter(numbers))].label
                logger.warning(
                    "%d row(s) of %s, such as %s, %s", len(numbers), self.record.folder, label, reason
                )

    def _able(self, trials: Sequence[Trial], runs_metric_plugins: bool) -> set[int]:
        """The rows that can be scored on all these trials. A mean over some of the seeds would mislead."""
        allowed = {trial.number for trial in trials if self._may_run(trial.number, runs_metric_plugins)}
        lost = [each.number for each in trials if not self.record.checkpoint(each).is_file()]
        for number in lost:
            is_outputs = self.record.configurations[number].configuration.is_outputs
            (self._lacking_model if is_outputs else self._lacking_weights)[number] = None
        return allowed - set(lost)

    def _may_run(self, number: int, runs_metric_plugins: bool) -> bool:
        if self.wanted.run_code or not (runs_metric_plugins or has_plugin_model(self.record, number)):
            return True
        self._needing_code[number] = None
        return False


def _carry_out(folder: Path, numbers: Sequence[int], wanted: Wanted, progress: Progress) -> _Plan:
    from sweeps.evaluation.costs import measure_costs
    from sweeps.evaluation.rescoring import declare_metrics, rescore
    from sweeps.record.writer import locked, writing
    from sweeps.reporting.held_out import score_on_test

    # The record is read again under the lock, since a sweep may have written to it in the meantime.
    remedy = "Wait for it: only one command at a time may add scores."
    with locked(folder, remedy), writing(folder, read_record(folder).header) as writer:
        record, plan = writer.record, _Plan(writer.record, numbers, wanted)
        if wanted.split == "test":
            require_test_split([record])
        typed = Code.gather(filter(is_reference, plan.metrics), Path())
        kept = run_code(record) if wanted.run_code else Code()

        @contextmanager
        def code(number: int | None) -> Iterator[None]:
            is_added = number and wanted.run_code and record.configurations[number].configuration.is_external
            own = row_code(record, number) if number and is_added else Code()
            with using(kept), using(own), using(typed):
                yield

        if plan.metrics:
            with code(None):
                declare_metrics(writer, plan.metrics, wanted.split, progress)
        if (trials := plan.tests()) or plan.tests_hazy:
            score_on_test(writer, trials, plan.metrics, code, progress)
        if work := plan.rescorings():
            rescore(writer, work, code, progress)
        if unmeasured := plan.costs():
            measure_costs(writer, unmeasured, "latency" in wanted.costs, progress, wanted.retime)
    return plan
