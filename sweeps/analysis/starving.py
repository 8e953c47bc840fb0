"""What a source loses when it is starved from the first step, which a branch cannot show.

A branch that drops a source keeps what the trunk learned from it. In one network such a branch lost 1 dB on
that source, and the same mixture from scratch lost 7 dB. Other networks lose less, so the loss is uncertain.
"""

from dataclasses import dataclass

import numpy as np

from sweeps.analysis.response import Response
from sweeps.config.simplex import Floats

STEEPNESS = 4
"""A source with half of its share in the trunk loses a sixteenth of what it would lose with none."""
GAMMA_SHAPE = 0.5
"""Of the prior on the loss. One time in five it is nearly nothing, and one in twenty four times its mean."""


@dataclass(frozen=True)
class SourceResponse:
    """One source's expected score in a run from scratch."""

    of_branches: Response
    index: int = 0
    """The source's place in a mixture."""
    trunk_share: float = 1
    loss_without: float = 0
    """The expected loss when the source has no share. It is 0 if the fit is to full runs."""

    def loss(self, mixtures: Floats) -> Floats:
        missing = (1 - mixtures[:, self.index] / self.trunk_share).clip(0)
        return np.asarray(self.loss_without * missing**STEEPNESS)

    def predict(self, mixtures: Floats) -> Floats:
        return self.of_branches.predict(mixtures) - self.loss(mixtures)

    def sample_losses(self, mixtures: Floats, count: int, random: np.random.Generator) -> Floats:
        return random.gamma(GAMMA_SHAPE, 1 / GAMMA_SHAPE, (count, 1)) * self.loss(mixtures)
