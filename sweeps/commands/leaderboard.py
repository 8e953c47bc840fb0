import logging
from pathlib import Path

from data_shards.common.plugins.references import plugin_models
from data_shards.common.progress import Progress, silent
from data_shards.errors import InputError
from sweeps.analysis.comparability import common_header
from sweeps.analysis.leaderboard import HAZY_TEST_JOB, Leaderboard, Split, rank
from sweeps.common.paths import PathLike
from sweeps.record.code_copy import plugin_metrics
from sweeps.record.record import Record, read_record

logger = logging.getLogger(__name__)


def leaderboard(
    run: PathLike, *others: PathLike, split: Split = "val", progress: Progress = silent
) -> Leaderboard:
    """Rank the configurations of the run folders `run` and `others` by validation score, best first.

    `split="test"` first scores every finished configuration on the test split, and records the scores.
    """
    folders = {Path(each).resolve(): each for each in (run, *others)}.values()
    if split == "test":
        records = list(map(read_record, folders))
        common_header(records)
        for record in records:
            _check_fixed(record)
        return rank(*(_with_test_scores(record, progress) for record in records), split=split)
    return rank(*map(read_record, folders))


def _check_fixed(record: Record) -> None:
    if not record.complete:
        raise InputError(
            f"{record.folder} has unfinished trials, and the test split is scored only once the ranking "
            "is final. Let the sweep end, or continue it with the command that started it."
        )
    if not record.header.has_test_split:
        raise InputError(f"no source of {record.folder} has a test split. Leave out --split test.")


def _with_test_scores(record: Record, progress: Progress) -> Record:
    trials, lost = _unscored(record)
    if lost:
        logger.warning("%d row(s), such as %s, have no checkpoint here to score on test.", len(lost), lost[0])
    if own := [number for number in _lacking_test(record) if _needs_plugins(record, number)]:
        told = "%d row(s), such as %s, need your own code to be scored on test. Use `hazesweep evaluate`."
        logger.warning(told, len(own), record.configurations[own[0]].label)
    if not trials and (HAZY_TEST_JOB in record.outcomes or plugin_metrics(record)):
        return record
    from sweeps.record.writer import locked, writing
    from sweeps.reporting.held_out import score_on_test

    with locked(record.folder), writing(record.folder, read_record(record.folder).header) as writer:
        _check_fixed(writer.record)
        score_on_test(writer, _unscored(writer.record)[0], progress)
    return writer.record


def _lacking_test(record: Record) -> dict[int, list[int]]:
    """The seeds that have no test score yet, by configuration number."""
    lacking = {
        number: [seed for seed in record.ranked_results(number) if seed not in record.test_results(number)]
        for number in filter(record.is_ranked, record.configurations)
    }
    return {number: seeds for number, seeds in lacking.items() if seeds}


def _needs_plugins(record: Record, number: int) -> bool:
    """Whether scoring this configuration would run a plugin, which `leaderboard` never does."""
    model = record.configurations[number].configuration.settings.model
    return any([*plugin_metrics(record), *plugin_models(model)])


def _unscored(record: Record) -> tuple[list[tuple[int, int]], list[str]]:
    """The trials to score, as (configuration number, seed), and the labels that lack a checkpoint."""
    trials, lost = [], []
    for number, seeds in _lacking_test(record).items():
        if _needs_plugins(record, number):
            continue
        if all(record.checkpoint(record.trials[number][seed]).is_file() for seed in seeds):
            trials += [(number, seed) for seed in seeds]
        else:
            lost.append(record.configurations[number].label)
    return trials, lost
