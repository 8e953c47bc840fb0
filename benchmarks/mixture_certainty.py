"""How often the mixture search's bounds hold, in simulated sweeps with a known truth.

python -m benchmarks.mixture_certainty

Each sweep has its own response and objective, and goes through the product's search and `recommend`.
In the last two lines a budget of eleven runs lets the search stop as soon as its answer is decided.
"""

import numpy as np

from tests.sweeps.mixture_worlds import STEPS, World, random_truth

SWEEPS = 100
CASES = [(0, 0.25, None), (1, 0.25, None), (3, 0.1, None), (3, 0.85, None), (0, 0.85, 11), (1, 0.85, 11)]
"""The size of the response and the seed noise in dB, and the budget in runs."""


def one_sweep(number: int, size: float, seed_noise: float, runs: int | None) -> list[float]:
    random = np.random.default_rng(number)
    world, weights = (
        World(random_truth(random, size), number, seed_noise=seed_noise),
        random.dirichlet(np.ones(3)),
    )
    objective = {"across": dict(zip(world.sources, weights.tolist(), strict=True))}
    answer = world.simulator(
        objective=objective, search={"steps": runs * STEPS} if runs else {}
    ).recommendation()
    shares, margin = np.array(list(answer.mixture.values())), answer.margins["equal"]
    gain = (world.truth(shares) - world.truth(np.full(3, 1 / 3))) @ weights
    holds, covers = (
        world.regret(shares, weights) <= answer.at_risk,
        margin.low - 1e-6 <= gain <= margin.high + 1e-6,
    )
    return [holds, covers, margin.margin - gain, answer.runs, answer.at_risk]


if __name__ == "__main__":
    print("response  seed noise  at_risk holds  gain covered  bias of gain  runs  median at_risk")
    for case in CASES:
        found = np.array([one_sweep(number, *case) for number in range(SWEEPS)])
        (holds, covers, bias, runs, _), at_risk = found.mean(0), np.median(found[:, -1])
        rates = f"{holds:14.0%} {covers:13.0%} {bias:+13.2f} {runs:5.1f} {at_risk:15.2f}"
        print(f"{case[0]:8} {case[1]:11} {rates}", flush=True)
