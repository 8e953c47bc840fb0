"""The best model's output on the median and the worst validation image of each source, and on hazy photos.

The pictures are saved in the run folder, so only the first report needs torch, the data and the checkpoint.
"""

import base64
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from data_shards.common.plugins.references import plugin_models
from data_shards.common.progress import Progress
from data_shards.errors import InputError
from sweeps.analysis.leaderboard import Leaderboard, rank
from sweeps.analysis.objective import pair_metric
from sweeps.record.record import Record

PICTURES_NAME = "pictures"
SIDES = ("hazy", "output", "clear")
PHOTOS_SHOWN = 6
"""No-reference scores can mislead, so more hazy photos are shown, from the worst score to the best."""


@dataclass
class Example:
    kind: str
    source: str
    index: int
    image: str
    metric: str
    before: float
    after: float
    files: dict[str, Path]

    def inlined(self, side: str) -> str:
        return "data:image/jpeg;base64," + base64.b64encode(self.files[side].read_bytes()).decode()


@dataclass
class Pictures:
    trial: str = ""
    examples: list[Example] = field(default_factory=list)
    reason: str = ""
    """Why `examples` is empty."""


def picture_plugin_model(record: Record, progress: Progress) -> None:
    """Make a plugin model's pictures while the sweep has the plugin loaded. A report never runs plugins."""
    if any(any(plugin_models(row.configuration.settings.model)) for row in record.configurations.values()):
        before_and_after(record, rank(record), progress, runs_plugins=True)


def before_and_after(
    record: Record, board: Leaderboard, progress: Progress, runs_plugins: bool = False
) -> Pictures:
    # A row added from a folder of outputs has no model.
    models = [row for row in board.rows if row.rank]
    answers = [row for row in models if "answer" in record.configurations[row.number].configuration.reasons]
    models = sorted(answers, key=lambda row: -row.number) + models
    row = next(
        (
            r
            for r in models
            if record.configurations[r.number].configuration.settings.model["name"] != "outputs"
        ),
        None,
    )
    if not record.header.is_validated:
        return Pictures(reason="this run has no validation images.")
    if row is None:
        return Pictures(reason="no model has finished.")
    checkpoint, scores = Path(str(row.checkpoint)), record.outcomes[Path(str(row.checkpoint)).stem].scores
    examples = []
    header = record.header.on_fold(record.fold_of(checkpoint) or 0)
    photos = [name for name, source in header.sources.items() if not source.paired]
    for place, source in enumerate([*row.delivered, *photos]):
        metric = pair_metric(header) if pair_metric(header) in scores[source] else next(iter(scores[source]))
        after, before = scores[source][metric], header.hazy[source][metric]
        is_higher = header.protocol.metrics[metric].higher_is_better
        worst_first = sorted(range(len(after)), key=after.__getitem__, reverse=not is_higher)
        shown = {worst_first[len(after) // 2]: "typical", worst_first[0]: "worst"}
        if source in photos:
            ranks = np.linspace(0, len(after) - 1, PHOTOS_SHOWN).round().astype(int)
            shown = {worst_first[rank]: "photo" for rank in ranks}
        for index, kind in shown.items():
            stem = record.folder / PICTURES_NAME / f"{checkpoint.stem}-{place}-{index}"
            files = {side: Path(f"{stem}-{side}.jpg") for side in (SIDES[:2] if source in photos else SIDES)}
            image = header.sources[source].images[index]
            examples.append(Example(kind, source, index, image, metric, before[index], after[index], files))
    if missing := [each for each in examples if not all(file.is_file() for file in each.files.values())]:
        configuration = record.configurations[row.number].configuration
        if any(plugin_models(configuration.settings.model)) and (
            not runs_plugins or configuration.is_external
        ):
            return Pictures(reason=f"{row.trial} uses your own code, which a report never runs.")
        if not checkpoint.is_file():
            return Pictures(reason=f"the checkpoint of {row.trial} is not in the run folder.")
        try:
            from sweeps.reporting.picture_making import make_pictures

            make_pictures(record, checkpoint, missing, progress)
        except (InputError, ImportError) as error:
            return Pictures(reason=str(error))
    return Pictures(row.trial, examples)
