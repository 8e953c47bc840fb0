"""The sentences that a reader of a paper's table needs in order to compare it with another."""

import re
from collections.abc import Collection, Iterable, Sequence

from lightning_modules.jobs.schema import describe_size
from sweeps.analysis.contenders import Contender
from sweeps.analysis.means import Split
from sweeps.analysis.objective import training_sources
from sweeps.config.configuration import OUTPUTS_MODEL
from sweeps.record.entries import Header
from sweeps.record.record import Record

_TITLES = {
    "map50": "mAP@50",
    "map50_95": "mAP@50:95",
    "f1": "F1",
    "entropy": "Entropy",
    "haze_density": "Haze density",
}
_ACRONYMS = re.compile(r"(psnr|ssim|ms_ssim|lpips|niqe|brisque|ciede2000|mse|mae|rmse)(_y)?(?:_(.+))?")


def metric_title(name: str) -> str:
    """A metric as papers write it, such as `PSNR-Y (crop4 8bit)` for `psnr_y_crop4_8bit`."""
    if not name.isidentifier() or not (found := _ACRONYMS.fullmatch(name)):
        return _TITLES.get(name, name)
    acronym = (found[1] + (found[2] or "")).upper().replace("_", "-")
    return f"{acronym} ({found[3].replace('_', ' ')})" if found[3] else acronym


def describe_images(header: Header, records: Sequence[Record], split: Split, shown: Iterable[str]) -> str:
    counts = []
    for name in shown:
        if source := header.sources.get(name):
            is_listed = split == "val" or source.role == "test"
            images = _counted([len(source.images) if is_listed else source.splits["test"]], "image")
            counts.append(f"{'all ' * (source.role == 'test')}{images} of {name}")
        elif header.protocol.detection:
            counts.append(f"{_counted([header.protocol.detection.photos[split]], 'photo')} for detection")
    size = describe_size(header.protocol.resize, records[0].tiles)
    if split == "val":
        return f"Validation scores on {_listed(counts)} ({size}). These images also chose among the rows."
    is_spoilt = any(record.searched_after_test for record in records)
    spoilt = " Trials were added after the test split was scored, so these scores may be optimistic."
    return f"Test scores on {_listed(counts)} ({size}).{spoilt * is_spoilt}"


def describe_training(header: Header, rows: Sequence[Contender], shows_mixture: bool) -> str:
    """How many scenes trained, which is fewer than in papers that keep none for validation."""
    counts = []
    for name in training_sources(header):
        used = [
            row.headers[seed].sources[name]
            for row in rows
            for seed, result in row.results.items()
            if result.delivered.get(name)
        ]
        if not used:
            continue
        scenes, pairs = [each.trained_scenes or 0 for each in used], [each.training_pairs for each in used]
        amount = _counted(scenes, "scene") if all(scenes) else _counted(pairs, "pair")
        if all(scenes) and scenes != pairs:
            amount += f" ({_counted(pairs, 'pair')})"
        counts.append(f"{amount} of {name}")
    sentences = [f"Training drew from {_listed(counts)}."] if counts else []
    if shows_mixture:
        sentences.append(f"A mixture is {':'.join(training_sources(header))}.")
    untrained = [row.configuration.settings for row in rows if not row.configuration.settings.stages]
    if any(each.weights_sha256 or each.model["name"] == OUTPUTS_MODEL for each in untrained):
        sentences.append("Models that were trained elsewhere may have seen other data.")
    return " ".join(sentences)


def describe_seeds(rows: Sequence[Contender], repeats: Sequence[int], split: Split) -> str:
    counts = [count for row, count in zip(rows, repeats, strict=True) if row.configuration.settings.stages]
    if max(counts, default=1) == 1:
        return "Each trained row is one seed." if counts else ""
    sentence = f"Values are the mean ± the sample standard deviation over {_counted(counts, 'seed')}"
    if all(len({each.held_out for each in row.headers.values()}) == 1 for row in rows):
        return f"{sentence}."
    levelled = ", whose scores are moved to the level of the first" * (split == "val")
    return f"{sentence}, which hold out different validation scenes{levelled}."


def _counted(counts: Collection[int], noun: str) -> str:
    least, most = min(counts), max(counts)
    return (f"{least:,} to " if least < most else "") + f"{most:,} {noun}{'s' * (most != 1)}"


def _listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
