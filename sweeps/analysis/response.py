"""How a score responds to the mixture, and how sure that is. Branches, full runs and tables all use this.

It is a Gaussian process on log(w + knee), averaged over several kernels, signal sizes and noise levels by
their marginal likelihood (Rasmussen and Williams, 2006, chapters 2 and 5). Its prior includes a flat
response, so a mixture that scored well by luck is pulled back towards the others.
"""

import itertools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from sweeps.config.simplex import Floats

SIGNAL_TO_NOISE = np.logspace(-2, 6, 17)
"""The variances that the response may have, relative to the least noise."""
MAX_ROWS_FOR_ALL_KERNELS = 400


class Kernel(NamedTuple):
    knee: float
    """The first crops of a source gain far more than the last. The response bends at about this share."""
    length: float
    linear: float = 0
    """The weight of a straight line in w and log(w + knee), beside the Matérn-5/2 part."""

    def __call__(self, rows: Floats, columns: Floats) -> Floats:
        first, second = (
            np.log1p(each.clip(0) / self.knee) / np.log1p(1 / self.knee) for each in (rows, columns)
        )
        products = first @ second.T
        squares = np.square(first).sum(1)[:, None] + np.square(second).sum(1) - 2 * products
        distance = np.sqrt(5 * squares.clip(0)) / self.length
        values: Floats = (1 + distance + distance**2 / 3) * np.exp(-distance)
        return values + self.linear * (products + rows @ columns.T) if self.linear else values


KERNELS = [Kernel(knee, *shape) for knee in (0.1, 0.3, 0.01, 0.003) for shape in ((2,), (6,), (2, 20))]


class Response:
    """Fits `scores`, one for each row of `mixtures`. Only differences within one of `groups` count.

    Without `noises`, the rows' noise is independent and of unknown size. Otherwise it is one of those
    covariance matrices, the least first, whose size is known to `freedom` degrees of freedom.
    """

    def __init__(
        self,
        mixtures: Floats,
        scores: Floats,
        groups: Sequence[Hashable] | None = None,
        noises: Sequence[Floats] | None = None,
        freedom: float = 0,
    ) -> None:
        # A bend far below the smallest share that was tried cannot be seen, and would only add noise.
        smallest = min(0.3, mixtures[mixtures > 0].min())
        self._mixtures, self._kernels = mixtures, [each for each in KERNELS if each.knee >= smallest / 4]
        if len(scores) > MAX_ROWS_FOR_ALL_KERNELS:
            rows = np.random.default_rng(0).permutation(len(scores))[:MAX_ROWS_FOR_ALL_KERNELS]
            self._kernels = [Response(mixtures[rows], scores[rows]).likeliest_kernel]
        contrasts = _contrasts(groups or [0] * len(scores))
        count = len(contrasts)
        covariances = np.array(
            [contrasts @ noise @ contrasts.T for noise in noises] if noises else [np.eye(count)]
        )
        factors = np.linalg.cholesky(covariances)
        whitening = np.linalg.solve(factors, contrasts) if noises else contrasts[None]
        grams = np.array([kernel(mixtures, mixtures) for kernel in self._kernels])
        # Each kernel is scaled so that its variance over these mixtures is that of the least noise.
        spreads = np.einsum("ij,kij->k", contrasts.T @ contrasts, grams).clip(1e-12)
        self._scales = np.trace(covariances[0]) / spreads
        grams *= self._scales[:, None, None]
        # From here on, the axes are kernel, noise, signal size and eigenvector.
        values, vectors = np.linalg.eigh(whitening @ grams[:, None] @ whitening.mT)
        self._rotations = vectors.mT @ whitening
        self._rotated = self._rotations @ scores
        self._variances = 1 + SIGNAL_TO_NOISE[:, None] * values.clip(0)[:, :, None]
        self._squares = (freedom + (self._rotated[:, :, None] ** 2 / self._variances).sum(-1)).clip(1e-300)
        self._freedom = count + freedom
        evidence = -(np.log(self._variances).sum(-1) + self._freedom * np.log(self._squares)) / 2
        evidence -= np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(1)[:, None]
        self._weights = np.exp(evidence - evidence.max())
        self._weights /= self._weights.sum()
        shrunk = (self._weights[..., None] * SIGNAL_TO_NOISE[:, None] / self._variances).sum(
            2
        ) * self._rotated
        self._coefficients = np.einsum("kjn,kjni->ki", shrunk, self._rotations) * self._scales[:, None]
        self._scores, self._level = scores, 0.0
        self._level = float((scores - self.predict(mixtures)).mean())

    @property
    def likeliest_kernel(self) -> Kernel:
        return self._kernels[int(self._weights.sum((1, 2)).argmax())]

    @property
    def cross_validated_error(self) -> float:
        """The root mean squared error on each row when it is left out, under the likeliest settings."""
        kernel, noise, size = np.unravel_index(self._weights.argmax(), self._weights.shape)
        rotation, variances = self._rotations[kernel, noise], self._variances[kernel, noise, size]
        misses = (
            (self._rotated[kernel, noise] / variances) @ rotation / (1 / variances @ rotation**2).clip(1e-300)
        )
        return float(np.sqrt(np.mean(misses**2)))

    def predict(self, mixtures: Floats) -> Floats:
        """The expected score of each of these mixtures."""
        parts = zip(self._kernels, self._coefficients, strict=True)
        return np.asarray(
            self._level + sum(kernel(mixtures, self._mixtures) @ each for kernel, each in parts)
        )

    def sample(self, mixtures: Floats, count: int, random: np.random.Generator) -> Floats:
        """`count` responses that the scores allow, each at all of these mixtures.

        Each is a draw from the prior, corrected by the data (Wilson et al., ICML 2020).
        """
        picks = random.choice(self._weights.size, count, p=self._weights.ravel())
        kernels, noises, sizes = np.unravel_index(picks, self._weights.shape)
        noise_scales = np.sqrt(self._squares.ravel()[picks] / random.chisquare(self._freedom, count))[:, None]
        points, draws = np.vstack([mixtures, self._mixtures]), np.empty((count, len(mixtures)))
        for kernel in np.unique(kernels):
            gram = self._kernels[kernel](points, points) * self._scales[kernel]
            factor = np.linalg.cholesky(gram + 1e-9 * gram.max() * np.eye(len(points)))
            for noise in np.unique(noises[kernels == kernel]):
                rows = (kernels == kernel) & (noises == noise)
                size, rotation = SIGNAL_TO_NOISE[sizes[rows], None], self._rotations[kernel, noise]
                prior = np.sqrt(size) * random.standard_normal((len(size), len(points))) @ factor.T
                seen = prior[:, len(mixtures) :] @ rotation.T + random.standard_normal(
                    (len(size), len(rotation))
                )
                misses = self._rotated[kernel, noise] - noise_scales[rows] * seen
                correction = (size * misses / self._variances[kernel, noise, sizes[rows]]) @ rotation
                draws[rows] = noise_scales[rows] * prior[:, : len(mixtures)]
                draws[rows] += correction @ gram[len(mixtures) :, : len(mixtures)]
        # The scores say nothing about a draw's height, so each gets that of the prediction.
        return np.asarray(draws - draws.mean(1, keepdims=True) + self.predict(mixtures).mean())


def _contrasts(groups: Sequence[Hashable]) -> Floats:
    """Orthonormal rows that span the differences within each group (Helmert's contrasts)."""
    members: dict[Hashable, list[int]] = {}
    for index, group in enumerate(groups):
        members.setdefault(group, []).append(index)
    contrasts = np.zeros((len(groups) - len(members), len(groups)))
    places = itertools.chain.from_iterable(
        ((rows[:count], rows[count]) for count in range(1, len(rows))) for rows in members.values()
    )
    for contrast, (earlier, row) in zip(contrasts, places, strict=True):
        contrast[earlier], contrast[row] = 1, -len(earlier)
    return np.asarray(contrasts / np.linalg.norm(contrasts, axis=1, keepdims=True))
