"""The rows that no other row beats on every source."""

import numpy as np

from sweeps.config.simplex import Floats


def pareto_front(scores: Floats) -> set[int]:
    """Of rows x sources, where higher is better. Equal rows are on the front together or not at all."""
    # Whatever dominates a row has a higher sum, so the first row left is always on the front.
    left, front = np.argsort(-scores.sum(1), kind="stable"), set()
    while len(left):
        front.add(int(left[0]))
        best, rest = scores[left[0]], scores[left[1:]]
        left = left[1:][(rest > best).any(1) | (rest == best).all(1)]
    return front
