"""Plots score against mixture: a curve for two sources, a map for three, a curve per source for more."""

import itertools
from dataclasses import dataclass, field

import numpy as np

from sweeps.analysis.leaderboard import Leaderboard
from sweeps.analysis.mixture_scores import Measured, MixtureScores
from sweeps.analysis.objective import objective_sources
from sweeps.analysis.peers import SAME_SHARE, Peers
from sweeps.analysis.recommendation import Recommendation
from sweeps.config.simplex import Floats, ratio_shares
from sweeps.reporting.chart import Chart, Dot, Line, thinned
from sweeps.reporting.table import decimals
from sweeps.reporting.ternary import Surface, Ternary, shades, ternary

MAX_DOTS = 400
MAX_LABELS = 12
CURVE_POINTS = 101


@dataclass
class MixturePlots:
    is_fitted: bool
    are_peers: bool
    """Whether the rows shown differ in nothing but their mixture."""
    is_sample: bool
    are_gains: bool
    """Whether the scores are gains over `baseline`."""
    baseline: str
    branches: list[tuple[str, Measured]]
    """Each branch with its ratio, best first."""
    map: Ternary | None = None
    charts: list[Chart] = field(default_factory=list)
    are_slices: bool = False
    """Whether each chart moves one of four or more sources."""

    @property
    def styles(self) -> set[str]:
        """The kinds of dot that the key must explain."""
        dots = self.map.dots if self.map else self.charts[0].dots
        return {word for dot in dots for word in dot.style.split()}


def mixture_plots(peers: Peers, board: Leaderboard, answer: Recommendation | None) -> MixturePlots | None:
    """Return None if only one mixture has finished. `answer` is None if the leader has no peers."""
    numbers = peers.numbers if answer else [row.number for row in board.rows if row.rank and row.steps]
    plotter = _Plotter(peers, board, answer, thinned(numbers, MAX_DOTS))
    scores = plotter.scores
    shares = np.array([each.shares for each in scores.measured])
    if len(np.unique(shares.round(4), axis=0)) < 2:
        return None
    used = np.flatnonzero(shares.any(0) | (plotter.chosen > 0)).tolist()
    plots = MixturePlots(
        is_fitted=scores.estimate is not None,
        are_peers=answer is not None,
        is_sample=len(numbers) > MAX_DOTS,
        are_gains=scores.are_gains,
        baseline=_baseline_name(answer),
        branches=[(peers.ratio(each.number), each) for each in scores.measured if each.is_branch],
        are_slices=len(used) > 3,
    )
    if len(used) == 3:
        plots.map = plotter.map(used)
    elif len(used) == 2:
        fitted = objective_sources(peers.record.header)
        sources = [peers.sources[index] for index in used if peers.sources[index] in fitted]
        plots.charts = [plotter.curve(used[0], used, scored) for scored in (None, *sources)]
    else:
        plots.charts = [plotter.curve(source, used, None) for source in used]
    return plots


def _baseline_name(answer: Recommendation | None) -> str:
    """A simplex's bounds may have moved the baseline away from equal weights."""
    return answer.baseline_name("equal") if answer else "equal weights"


class _Plotter:
    def __init__(
        self, peers: Peers, board: Leaderboard, answer: Recommendation | None, numbers: list[int]
    ) -> None:
        self._peers, self._board, self._answer = peers, board, answer
        self._rows = {row.number: row for row in board.rows}
        self._shown = [self._rows[number] for number in numbers]
        self.scores = MixtureScores(peers, self._shown, is_fitted=answer is not None)
        self.chosen = np.array(list(answer.mixture.values())) if answer else peers.shares(numbers[0])

    def map(self, used: list[int]) -> Ternary:
        def widened(shares: Floats) -> Floats:
            whole = np.zeros((len(shares), len(self._peers.sources)))
            whole[:, used] = shares
            return whole

        scores, legend, surface = self.scores, None, None
        dots, shares = self._dots(scores, with_score=True)
        if scores.estimate:
            region = scores.estimate.region
            surface = Surface(
                lambda points: scores.predict(widened(points)),
                region.low[used],
                region.high[used],
                self._least_as_good(),
            )
        elif len(dots) > MAX_LABELS:
            legend = shades(np.array([dot.y for dot in dots]), scores.direction)
            for dot in dots[1:]:
                dot.colour = legend.colour(dot.y)
        names = [self._peers.sources[index] for index in used]
        return ternary(names, dots, shares[:, used], surface, scores.direction, legend)

    def curve(self, moved: int, used: list[int], source: str | None) -> Chart:
        """The objective or one `source`'s score, as the share of `moved` grows at the others' expense."""
        name, lines, bands = self._peers.sources[moved], [], []
        scores = (
            MixtureScores(self._peers, self._shown, bool(self._answer), source) if source else self.scores
        )
        dots, shares = self._dots(scores, with_score=False)
        for dot, share in zip(dots, shares[:, moved], strict=True):
            dot.x = 100 * share
        if len(used) > 2:
            for dot in dots[1:]:
                dot.label = ""
        if scores.estimate and len(mixtures := self._path(moved, used)):
            along = 100 * mixtures[:, moved]
            lines.append(Line(list(zip(along, scores.predict(mixtures), strict=True)), "fit"))
            is_good = scores.direction * (self.scores.predict(mixtures) - self._least_as_good()) >= 0
            runs = itertools.groupby(zip(along, is_good, strict=True), key=lambda pair: pair[1])
            stretches = ([x for x, _ in pairs] for good, pairs in runs if good)
            bands = [(each[0], each[-1]) for each in stretches]
        elif self._answer and len(used) == 2:
            lines.append(Line(sorted((dot.x, dot.y) for dot in dots), "joined"))
        title = f"{self._board.metric} on {source}" if source else "The objective"
        title = f"More or less {name}" if len(used) > 2 else title
        caption = f"gain over {_baseline_name(self._answer)}" * scores.are_gains
        return Chart(title, f"share of {name}, %", lines, dots, bands, caption=caption)

    def _least_as_good(self) -> float:
        """The worst fitted score that is still as good as the answer's."""
        within = (self._answer and self._answer.as_good_within) or 0
        return float(self.scores.predict(self.chosen[None])[0]) - self.scores.direction * within

    def _path(self, moved: int, used: list[int]) -> Floats:
        """The allowed mixtures in which the other sources keep the answer's proportions."""
        axes, region = np.eye(len(self._peers.sources)), self._peers.region
        others = (self.chosen + 1e-9 * axes[used].sum(0)) * (1 - axes[moved])
        along = np.linspace(region.low[moved], region.high[moved], CURVE_POINTS)
        along = np.sort([*along, self.chosen[moved]])[:, None]
        mixtures: Floats = along * axes[moved] + (1 - along) * others / others.sum()
        return mixtures[region.allows(mixtures.round(8))]

    def _dots(self, scores: MixtureScores, with_score: bool) -> tuple[list[Dot], Floats]:
        """The dots, with the answer first and each score in `y`, and the mixture of each."""
        digits, plus = decimals(self._board, self._board.metric), "+" * scores.are_gains
        unnamed, is_few = self._baselines(), len(scores.measured) <= MAX_LABELS
        dots, places = [], []

        def add(shares: Floats, ratio: str, score: float, style: str, hint: str, names: list[str]) -> None:
            names = names + [
                key for key, (_, at) in unnamed.items() if np.abs(at - shares).max() <= 2 * SAME_SHARE
            ]
            for key in names:
                unnamed.pop(key, None)
            shown = f"{score:{plus}z.{digits}f}"
            text = f"{ratio} · {shown}" if with_score and style != "baseline" else ratio
            label = "\n".join([", ".join(names)] * bool(names and with_score) + [text])
            is_labelled = is_few or names or style in ("leader", "branch")
            dots.append(Dot(0, score, style, f"{hint}: {ratio}, {shown}", label if is_labelled else ""))
            places.append(shares)

        if self._answer and scores.are_gains:
            gain = float(scores.predict(self.chosen[None])[0])
            if scores is self.scores and (margin := self._answer.margins.get("equal")):
                gain = margin.margin  # The headline's number.
            add(self.chosen, self._answer.ratio, gain, "leader", "The answer, from the fit", ["answer"])
        for each in scores.measured:
            row = self._rows[each.number]
            style = "branch" if each.is_branch else "run" if dots else "leader"
            style += " small" * (style == "run" and not is_few) + " tied" * (style == "run" and row.tied)
            names = ["answer"] * bool(self._answer and not dots)
            add(each.shares, self._peers.ratio(each.number).split()[0], each.score, style, row.trial, names)
        while unnamed and scores.are_gains and with_score:
            ratio, shares = next(iter(unnamed.values()))
            add(shares, ratio, float(scores.predict(shares[None])[0]), "baseline", "From the fit", [])
        # Labels are placed in this order, so the named mixtures come before the others.
        order = sorted(range(len(dots)), key=lambda index: index > 0 and "\n" not in dots[index].label)
        return [dots[index] for index in order], np.array(places)[order]

    def _baselines(self) -> dict[str, tuple[str, Floats]]:
        """The ratio and shares of each baseline that the answer is compared with, by the name to show."""
        found, peers = {}, self._peers
        for key, margin in self._answer.margins.items() if self._answer else ():
            if margin:
                tried = (peers.shares(n) for n in peers.numbers if peers.ratio(n) == margin.ratio)
                shares = ratio_shares(margin.ratio) if self.scores.are_gains else next(tried)
                found[f"nearest to {key}" if margin.moved else key] = margin.ratio, shares
        return found
