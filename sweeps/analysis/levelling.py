"""Moves scores from other folds to the level of fold 0, so that easier scenes give no row an advantage."""

from collections.abc import Mapping, Sequence

import numpy as np

from lightning_modules.jobs.schema import ImageScores
from sweeps.record.entries import Header

Scored = Mapping[int, tuple[Header, ImageScores]]
"""One configuration's scores by seed, each with the header that lists its images."""


def on_first_fold(first: Header, rows: Sequence[Scored]) -> list[dict[int, ImageScores]]:
    """Subtract from each score how much higher the same rows score on its fold than on that of `first`.

    Each source and metric is fitted by least squares, as a row's level plus a fold's offset. The differences
    between rows on one fold do not change, and nor does any score on the first fold.
    """
    levelled = [{seed: scores for seed, (_, scores) in row.items()} for row in rows]
    if all(header is first for row in rows for header, _ in row.values()):
        return levelled
    for name, source in first.sources.items():
        repeated = [(index, row) for index, row in enumerate(rows) if len(row) > 1 and source.role == "train"]
        for metric in first.protocol.metrics:
            folds = {tuple(source.images): 0}
            cells = [
                (index, seed, folds.setdefault(tuple(header.sources[name].images), len(folds)))
                for index, row in repeated
                for seed, (header, scores) in row.items()
                # A metric that was added afterwards may be missing from some rows.
                if metric in scores.get(name, ())
            ]
            if len(folds) == 1:
                continue
            owner, _, fold = np.array(cells).T
            design = np.eye(len(folds))[fold][:, 1:]
            # Centring within each row removes the rows' own levels from the fit.
            centred = design - np.array([design[owner == each].mean(0) for each in owner])
            values = [levelled[index][seed][name][metric] for index, seed, _ in cells]
            offsets = design @ np.linalg.pinv(centred, rcond=1e-9) @ [np.mean(each) for each in values]
            for (index, seed, _), each, offset in zip(cells, values, offsets.tolist(), strict=True):
                scores = levelled[index][seed]
                moved = scores[name] | {metric: [value - offset for value in each]}
                levelled[index][seed] = scores | {name: moved}
    return levelled
