"""What each run of a mirror should show, computed from the record."""

import hashlib
import math
from collections import defaultdict
from pathlib import Path

from pydantic import BaseModel

from lightning_modules.jobs.schema import LOSS, Means, Options
from sweeps.analysis.leaderboard import describe_protocol, rank
from sweeps.analysis.mixture_scores import MixtureScores
from sweeps.analysis.objective import objective_value
from sweeps.analysis.peers import Peers
from sweeps.analysis.recommending import recommend_run
from sweeps.common.paths import SAMPLES_NAME
from sweeps.record.curves import StoredPoint, trial_points, trial_validations
from sweeps.record.entries import Trial
from sweeps.record.record import OPEN, Record

_OWN_KEYS = {"step", "status", "score", "branch_score", "samples", "settings", "result", "fingerprint"}
_QUICK_VALIDATION = "val_crops/"


class Snapshot(BaseModel):
    """The content of one run in a mirror."""

    id: str
    name: str
    group: str
    kind: str
    config: Options
    number: int = 0
    """The number of the trial's configuration."""
    history: list[Options] = []
    """A row for each step that has values, in order. A resume may change the rows since the checkpoint."""
    times: list[float] = []
    """When each row was recorded, as nearly as the record says."""
    ends_validated: bool = False
    """Whether the last row holds a validation, after which nothing joins it."""
    samples: dict[int, Path] = {}
    """The picture of each stage that has ended, by step."""
    summary: Options | None = None
    """This and the fields below are set only once the run has ended."""
    leaderboard: list[Options] = []
    winner: Path | None = None

    @property
    def fingerprint(self) -> str:
        """A hash of the content, which does not change when the run folder is moved."""
        files = [path.name for path in (*self.samples.values(), self.winner) if path]
        content = self.model_dump_json(exclude={"samples", "winner"}) + repr(files)
        return hashlib.sha256(content.encode()).hexdigest()[:16]


def trial_snapshot(record: Record, trial: Trial) -> Snapshot:
    header, row, status = record.header, record.configurations[trial.number], record.trial_status(trial)
    # A mirror puts equal keys on one chart, so scores on other scenes get keys of their own.
    fold = trial.fold % (1 + len(header.folds))
    scenes = f"fold{fold}/" if fold else ""
    points = trial_points(record, trial)
    scores = {step: _by_source(means, scenes) for step, means in trial_validations(record, trial).items()}
    history = _history(record, trial, points, scores, scenes)
    summary: Options | None = None
    if status not in OPEN:
        last = record.outcomes[record.current_job(trial)]
        # The final scores are repeated here, because W&B cannot replace a row when a trial is scored again.
        summary = {"status": status, **(scores[last.step] if last.scores else {})}
        for source, crops in last.delivered.items():
            summary[f"delivered/{source}"] = crops
            summary[f"delivered_share/{source}"] = crops / max(1, sum(last.delivered.values()))
        if status == "finished" and header.is_validated:
            name = "branch_score" if row.configuration.is_branch else "score"
            summary[scenes + name] = objective_value(header, last.scores)
    return Snapshot(
        id=f"{header.id}-{trial.number}-{trial.seed}",
        name=f"{row.label} seed {trial.seed}",
        group=header.name,
        kind="trial",
        number=trial.number,
        config={
            "trial": row.label,
            "seed": trial.seed,
            **({"fold": fold} if fold else {}),
            "params": row.configuration.params,
            **row.configuration.settings.model_dump(mode="json"),
            "protocol": describe_protocol(header, record.tiles),
        },
        history=history,
        times=_times(history, points, record.launches[0].time if record.launches else 0),
        ends_validated=bool(history) and history[-1]["step"] in scores,
        samples=_samples(record, trial),
        summary=summary,
    )


def _history(
    record: Record, trial: Trial, points: list[StoredPoint], scores: dict[int, dict[str, float]], scenes: str
) -> list[Options]:
    rows: defaultdict[int, Options] = defaultdict(dict)
    # Older versions kept no points, and stored the loss only with each validation.
    for job in trial.jobs:
        reports = [(step, update.loss) for step, update in record.curves[job].items()]
        if (outcome := record.outcomes.get(job)) and outcome.status == "finished":
            reports.append((outcome.step, outcome.loss))
        for step, loss in reports:
            if loss is not None and step < (points[0].step if points else math.inf):
                rows[step][LOSS] = loss
    header = record.header
    score_keys = {f"{source}/{metric}" for source in header.sources for metric in header.protocol.metrics}
    for point in points:
        for name, value in point.values.items():
            # A user's module may log any name. W&B's own keys start with an underscore.
            is_taken = name in _OWN_KEYS or name in score_keys or name.startswith("_")
            prefix = "logged/" if is_taken else scenes if name.startswith(_QUICK_VALIDATION) else ""
            rows[point.step][prefix + name] = value
    for step, values in scores.items():
        rows[step] |= values
    return [{"step": step, **rows[step]} for step in sorted(rows)]


def _times(history: list[Options], points: list[StoredPoint], start: float) -> list[float]:
    """Only points have a time, so any other row takes the time of the row before it."""
    known, times = {point.step: point.time for point in points}, [start]
    for row in history:
        times.append(known.get(row["step"], times[-1]))
    return times[1:]


def _samples(record: Record, trial: Trial) -> dict[int, Path]:
    ended = (
        job for job in trial.jobs if job in record.outcomes and record.outcomes[job].status == "finished"
    )
    found = {record.outcomes[job].step: record.folder / SAMPLES_NAME / f"{job}.jpg" for job in ended}
    return {step: path for step, path in found.items() if _existing(path)}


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
        group=record.header.name,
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
