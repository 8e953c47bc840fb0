"""Compares the crops that each configuration's mixture requested with those that its model received."""

from dataclasses import dataclass

from sweeps.analysis.leaderboard import Leaderboard
from sweeps.config.mixtures import mean_shares
from sweeps.record.record import Record


@dataclass
class Delivery:
    trial: str
    asked: dict[str, float]
    delivered: dict[str, int]

    @property
    def largest_miss(self) -> float:
        return max(abs(self.delivered[source] - crops) for source, crops in self.asked.items())


def deliveries(record: Record, board: Leaderboard) -> list[Delivery]:
    """The crop counts of every ranked configuration that was trained, summed over its stages."""
    found = []
    for row in board.rows:
        if row.rank and any(row.delivered.values()):
            asked = dict.fromkeys(row.delivered, 0.0)
            for stage in record.configurations[row.number].configuration.settings.stages:
                first, last = stage.mixture[min(stage.mixture)], stage.mixture[max(stage.mixture)]
                for source, share in mean_shares(stage.mixture, stage.steps).items():
                    # Under a schedule, each step uses the shares at its start, not at its middle.
                    lag = (first.get(source, 0) - last.get(source, 0)) / 2
                    asked[source] += (share * stage.steps + lag) * stage.batch
            found.append(Delivery(row.trial, asked, row.delivered))
    return found
