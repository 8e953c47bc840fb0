"""Plots score against mixture: a curve for two sources, a map for three, a curve per source for more."""

from dataclasses import dataclass, field

import numpy as np

from sweeps.analysis.leaderboard import Leaderboard, Row
from sweeps.analysis.objective import is_detected, objective_value, sign
from sweeps.analysis.peers import Peers
from sweeps.analysis.recommendation import Recommendation
from sweeps.analysis.response import merit
from sweeps.config.simplex import Floats
from sweeps.reporting.chart import Chart, Dot, Line, thinned
from sweeps.reporting.table import decimals, number
from sweeps.reporting.ternary import Ternary, shades, ternary

MAX_DOTS = 400
MAX_LABELS = 8
CURVE_POINTS = 60


@dataclass
class MixturePlots:
    is_fitted: bool
    are_peers: bool
    """Whether the rows shown differ in nothing but their mixture."""
    is_sample: bool
    has_branches: bool = False
    map: Ternary | None = None
    charts: list[Chart] = field(default_factory=list)


def mixture_plots(peers: Peers, board: Leaderboard, answer: Recommendation | None) -> MixturePlots | None:
    """Return None if only one mixture has finished. `answer` is None if the leader has no peers."""
    plotter = _Plotter(peers, board, answer)
    used = np.flatnonzero(np.vstack([plotter.shares, plotter.branches]).any(0)).tolist()
    if len(np.unique(np.vstack([plotter.shares, plotter.branches]).round(4), axis=0)) < 2:
        return None
    plots = MixturePlots(plotter.response is not None, answer is not None, plotter.is_sample)
    if len(used) == 3:
        plots.map, plots.has_branches = plotter.map(used), bool(len(plotter.branches))
    elif len(used) == 2:
        sources = [] if is_detected(peers.record.header) else used
        plots.charts = [plotter.curve(used[0], used, scored) for scored in (None, *sources)]
    else:
        plots.charts = [plotter.curve(source, used, None) for source in used]
    return plots


class _Plotter:
    def __init__(self, peers: Peers, board: Leaderboard, answer: Recommendation | None) -> None:
        self._peers, self._board, self._answer, self._header = peers, board, answer, peers.record.header
        by_number = {row.number: row for row in board.rows if row.rank and row.steps}
        rows = [by_number[number] for number in (peers.numbers if answer else by_number)]
        self._rows, self.is_sample = thinned(rows, MAX_DOTS), len(rows) > MAX_DOTS
        self.shares = np.array([peers.shares(row.number) for row in self._rows])
        self._branch_rows = [row for row in board.rows if row.status == "branch" and peers.has_branches]
        self.branches = np.reshape(
            [peers.shares(r.number) for r in self._branch_rows], (-1, len(peers.sources))
        )
        self.response = peers.response() if answer else None
        self._digits = decimals(board, board.metric)

    def map(self, used: list[int]) -> Ternary:
        def height(shares: Floats) -> Floats:
            whole = np.zeros((len(shares), len(self._peers.sources)))
            whole[:, used] = shares
            return self._predict(whole, None)

        dots = [self._dot(row, 0, row.score or 0, with_score=True) for row in self._rows]
        legend = None
        if self.response is None and len(dots) > MAX_LABELS:
            legend = shades(np.array([dot.y for dot in dots]), self._board.higher_is_better)
            for dot in dots[1:]:
                dot.colour = legend.colour(dot.y)
        for row in self._branch_rows:
            scores = {name: {m: [v] for m, v in means.items()} for name, means in row.metrics.items()}
            score = number(objective_value(self._header, scores), self._digits)
            dots.append(Dot(0, 0, "branch", f"{row.trial}: {self._peers.ratio(row.number)}, {score}"))
        region = self._peers.region if self.response else None
        return ternary(
            [self._peers.sources[index] for index in used],
            dots,
            np.vstack([self.shares, self.branches])[:, used],
            None if region is None else (height, region.low[used], region.high[used]),
            self._board.higher_is_better,
            legend,
        )

    def curve(self, moved: int, used: list[int], scored: int | None) -> Chart:
        """The objective or one source's score, as the share of `moved` grows at the others' expense."""
        sources, metric, lines = self._peers.sources, self._board.metric, []
        dots = []
        for row, shares in zip(self._rows, self.shares, strict=True):
            score = (row.score or 0) if scored is None else row.metrics[sources[scored]][metric]
            dots.append(self._dot(row, 100 * shares[moved], score))
            if scored is None and self._answer and row.gap and row.gap.high and len(self._rows) <= MAX_LABELS:
                reach = row.gap.high - row.gap.behind
                dots[-1].reach = (score - reach, score + reach)
        if self.response is not None:
            mixtures = self._path(moved, used)
            points = zip(100 * mixtures[:, moved], self._predict(mixtures, scored), strict=True)
            lines.append(Line(list(points), "fit"))
        elif self._answer and len(used) == 2:
            lines.append(Line(sorted((dot.x, dot.y) for dot in dots), "joined"))
        low, high = self._answer.range[sources[moved]] if self._answer else (0, 0)
        title = f"{metric} on {sources[scored]}" if scored is not None else "The objective"
        title = f"More or less {sources[moved]}" if len(used) > 2 else title
        band = (100 * low, 100 * high) if high > low else None
        return Chart(title, f"share of {sources[moved]}, %", lines, dots, band)

    def _path(self, moved: int, used: list[int]) -> Floats:
        """The allowed mixtures in which the other sources keep the leader's proportions."""
        axes, region = np.eye(len(self._peers.sources)), self._peers.region
        others = (self.shares[0] + 1e-9 * axes[used].sum(0)) * (1 - axes[moved])
        along = np.linspace(region.low[moved], region.high[moved], CURVE_POINTS)[:, None]
        mixtures: Floats = along * axes[moved] + (1 - along) * others / others.sum()
        return mixtures[region.allows(mixtures.round(8))]

    def _predict(self, mixtures: Floats, scored: int | None) -> Floats:
        assert self.response is not None
        scores = self.response.predict(mixtures)
        if scored is not None:
            return scores[:, scored]
        return sign(self._header) * merit(self._header, self._header.objective, self._peers.sources, scores)

    def _dot(self, row: Row, x: float, score: float, with_score: bool = False) -> Dot:
        is_first, shown = row is self._rows[0], number(score, self._digits)
        ratio = self._peers.ratio(row.number).split()[0]
        label = (f"{ratio} · {shown}" if with_score else ratio) * (is_first or len(self._rows) <= MAX_LABELS)
        style = "leader" if is_first else "run" if len(self._rows) <= MAX_LABELS else "run small"
        return Dot(x, score, style, f"{row.trial}: {ratio}, {shown}", label)
