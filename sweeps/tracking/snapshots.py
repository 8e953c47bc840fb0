"""What each W&B run should show, computed from the record."""

import hashlib
from pathlib import Path

from pydantic import BaseModel

from lightning_modules.jobs.schema import Means, Options, mean_scores
from sweeps.analysis.leaderboard import describe_protocol, rank
from sweeps.analysis.mixture_scores import MixtureScores
from sweeps.analysis.objective import objective_value
from sweeps.analysis.peers import Peers
from sweeps.analysis.recommending import recommend_run
from sweeps.record.entries import Trial
from sweeps.record.record import OPEN, Record


class Snapshot(BaseModel):
    """The content of one W&B run."""

    id: str
    name: str
    kind: str
    config: Options
    history: list[Options] = []
    """A later snapshot of the same run only appends to this list."""
    summary: Options | None = None
    """This and the fields below are set only once the run has ended."""
    samples: Path | None = None
    leaderboard: list[Options] = []
    winner: Path | None = None

    @property
    def fingerprint(self) -> str:
        """A hash of the content, which does not change when the run folder is moved."""
        content = self.model_dump_json(exclude={"samples", "winner"}) + str(self.winner and self.winner.name)
        return hashlib.sha256(content.encode()).hexdigest()[:16]


def trial_snapshot(record: Record, trial: Trial) -> Snapshot:
    header, row, status = record.header, record.configurations[trial.number], record.trial_status(trial)
    # W&B puts equal keys on one chart, so scores on other scenes get keys of their own.
    fold = trial.fold % (1 + len(header.folds))
    history, scenes = [], f"fold{fold}/" if fold else ""
    for job in trial.jobs:
        points = [(step, each.loss, each.means or {}) for step, each in sorted(record.curves[job].items())]
        if (outcome := record.outcomes.get(job)) and outcome.status == "finished":
            points.append((outcome.step, outcome.loss, mean_scores([outcome.scores])))
        for step, loss, means in points:
            history.append(
                {"step": step, **({} if loss is None else {"loss": loss}), **_by_source(means, scenes)}
            )
    summary: Options | None = None
    if status not in OPEN:
        last = record.outcomes[record.current_job(trial)]
        summary = {"status": status}
        for source, crops in last.delivered.items():
            summary[f"delivered/{source}"] = crops
            summary[f"delivered_share/{source}"] = crops / max(1, sum(last.delivered.values()))
        if status == "finished" and header.is_validated:
            name = "branch_score" if row.configuration.is_branch else "score"
            summary[scenes + name] = objective_value(header, last.scores)
    return Snapshot(
        id=f"{header.id}-{trial.number}-{trial.seed}",
        name=f"{row.label} seed {trial.seed}",
        kind="trial",
        config={
            "trial": row.label,
            "seed": trial.seed,
            **({"fold": fold} if fold else {}),
            "params": row.configuration.params,
            **row.configuration.settings.model_dump(mode="json"),
            "protocol": describe_protocol(header, record.tiles),
        },
        history=history,
        summary=summary,
        samples=_existing(record.samples(trial)) if status == "finished" else None,
    )


def summary_snapshot(record: Record, with_winner: bool) -> Snapshot:
    board = rank(record)
    best = next((row for row in board.rows if row.rank == 1), None)
    summary: Options = {"verdict": board.verdict, "decided": board.decided, "at_risk": board.at_risk}
    gains: dict[int, Options] = {}
    if any(row.status == "branch" for row in board.rows) and (peers := Peers(record)).estimate:
        answer = recommend_run(peers)
        best = next((row for row in board.rows if row.trial == answer.trial), None)
        summary = {"verdict": answer.sentence, "decided": answer.decided, "at_risk": answer.at_risk}
        measured = MixtureScores(peers, [], is_fitted=True).measured
        gains = {each.number: {"gain_over_equal": each.score} for each in measured}
    if best:
        # Not `score`, or this run would sort among the trials.
        summary |= {"best/trial": best.trial, "best/score": best.score, "best/params": best.params}
    columns = {"rank", "trial", "status", "score", "tied", "test_score"}
    return Snapshot(
        id=f"{record.header.id}-summary",
        name="summary",
        kind="summary",
        config={"objective": board.objective, "protocol": board.protocol},
        summary=summary,
        leaderboard=[
            row.model_dump(include=columns)
            | {f"params/{name}": str(value) for name, value in row.params.items()}
            | gains.get(row.number, {})
            | _by_source(row.metrics)
            for row in board.rows
        ],
        winner=_existing(Path(best.checkpoint)) if with_winner and best and best.checkpoint else None,
    )


def _by_source(means: Means, prefix: str = "") -> dict[str, float]:
    return {f"{prefix}{source}/{name}": value for source in means for name, value in means[source].items()}


def _existing(path: Path) -> Path | None:
    """A copy of a run folder may lack its checkpoints and pictures."""
    return path if path.exists() else None
