"""The mixture fit when every repeat is scored on the same scenes, as with a fixed split."""

import numpy as np
import pytest

from sweeps.analysis.mixture_estimate import MixtureEstimate, ScoredRun
from sweeps.config.simplex import MixtureRegion

SHARES = np.array([[1, 0], [0.75, 0.25], [0.5, 0.5], [0.25, 0.75], [0, 1]])
# Seeds x mixtures x scenes: the PSNR of aod_net's branches on 12 scenes of SOTS outdoor. On both seeds the
# second source alone is 0.3 dB or more ahead of the first, and from scratch it is about 3 dB ahead.
PSNR = np.array(
    [
        [
            [15.6, 13.1, 19.4, 15.1, 18.1, 15.7, 14.9, 13.7, 16.4, 13.5, 14.6, 15.8],
            [16.5, 14.0, 18.7, 15.6, 17.9, 16.6, 15.5, 14.5, 16.2, 13.4, 15.5, 16.3],
            [17.3, 14.8, 18.1, 15.8, 17.5, 17.4, 16.0, 15.2, 15.8, 13.2, 16.4, 16.6],
            [19.0, 16.4, 17.2, 16.6, 17.3, 19.7, 17.4, 16.3, 15.7, 13.8, 19.1, 17.4],
            [19.1, 16.9, 17.0, 16.4, 16.8, 19.3, 17.3, 16.4, 14.8, 12.9, 18.8, 16.9],
        ],
        [
            [15.6, 13.0, 19.8, 15.1, 18.3, 15.9, 14.9, 13.6, 16.4, 13.5, 14.8, 15.8],
            [15.9, 13.4, 19.3, 15.1, 17.9, 15.9, 15.0, 13.9, 15.8, 13.0, 15.0, 15.9],
            [15.6, 13.1, 19.1, 14.7, 17.6, 15.7, 14.5, 13.7, 15.4, 12.6, 14.7, 15.5],
            [17.5, 15.6, 17.1, 15.5, 16.4, 17.2, 15.9, 15.5, 14.3, 12.0, 16.5, 15.8],
            [18.0, 16.9, 16.1, 15.4, 15.7, 17.9, 16.3, 16.3, 13.7, 11.9, 17.5, 15.6],
        ],
    ]
)


@pytest.mark.parametrize("order", [1, -1])
def test_a_gain_that_both_seeds_show_is_not_reversed(order):
    scenes = {"only": list("abcdefghijkl")}
    runs = [
        ScoredRun(shares[::order], seed, True, {"only": scores}, scenes)
        for seed, branches in enumerate(PSNR)
        for shares, scores in zip(SHARES, branches, strict=True)
    ]
    best = MixtureEstimate(runs, {"only": 1}, MixtureRegion(["first", "second"])).best
    assert best[::order][1] > 0.5
