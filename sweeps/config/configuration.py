"""A configuration: one set of settings with every shorthand expanded, and the jobs that train it."""

import hashlib
import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from lightning_modules.jobs.schema import CURVE_POINTS, Job, Options, StageSettings, name_of

# A branch takes the steps in which its learning rate falls. Runs of version 0.1.0 hold the longer kind.
BRANCH_PARTS = {"final_sixth": 6, "final_quarter": 4}
RENAMED_FIELDS = ConfigDict(validate_by_name=True, serialize_by_alias=True)
"""For a model with a field that the log stores under another name."""
OUTPUTS_MODEL = "outputs"
"""The model's name in a row that was added from a folder of outputs."""


class Settings(BaseModel):
    """Everything that decides a configuration's results. Equal settings are trained only once."""

    model: Options
    weights_sha256: str | None = None
    stages: list[StageSettings]
    branch: StageSettings | None = None
    """In a branch of the mixture search, this replaces the last stage once the learning rate falls."""

    @property
    def steps(self) -> int:
        return sum(stage.steps for stage in self.stages)

    @property
    def key(self) -> str:
        return self.jobs(seed=0)[-1].id

    def jobs(
        self, seed: int, weights: Path | None = None, rungs: Sequence[int] = (), held_out: str = ""
    ) -> list[Job]:
        """The jobs that train these settings on `seed`, starting from `weights`: one per stage and rung.

        A job's id is a hash of all the training up to its end. Trials that begin alike therefore share
        those jobs, and pausing at `rungs` does not change the id of a trial's last job.
        `held_out` identifies the fold, as `Header.held_out` does, so that two folds never share a job.
        """
        start = [self.model, self.weights_sha256, *([held_out] if held_out else [])]
        if not self.stages:
            # Without training there is nothing for a seed to change.
            name = _name(start)
            return [Job(id=name, model=self.model, stage=None, seed=0, weights=weights)]
        history: list[object] = [*start, seed]
        jobs: list[Job] = []
        curve_points = _points_per_stage([stage.steps for stage in self.stages])

        def add(stage: StageSettings, earlier: int, first: int, last: int, is_branch: bool = False) -> None:
            name = _name(history if last == stage.steps else [*history, last])
            position = {
                "earlier_steps": earlier,
                "first_step": first,
                "last_step": last,
                "is_branch": is_branch,
            }
            parent = jobs[-1].id if jobs else None
            jobs.append(
                Job(
                    id=name,
                    model=self.model,
                    stage=stage,
                    seed=seed,
                    parent=parent,
                    weights=weights,
                    curve_points=curve_points,
                    **position,
                )
            )

        earlier = 0
        for index, stage in enumerate(self.stages, 1):
            history.append(_described(stage))
            branch = self.branch if index == len(self.stages) else None
            parts = BRANCH_PARTS[name_of(branch.schedule)] if branch else 1
            end = stage.steps * (parts - 1) // parts if branch else stage.steps
            cuts = [0, *(rung - earlier for rung in rungs if 0 < rung - earlier < end), end]
            for first, last in itertools.pairwise(cuts):
                add(stage, earlier, first, last)
            if branch:
                history += [end, _described(branch)]
                add(branch, earlier, end, stage.steps, is_branch=True)
            earlier += stage.steps
        return jobs

    def test_job(self, seed: int, held_out: str = "") -> Job:
        """The job that scores the finished trial on the test split."""
        parent = self.jobs(seed, held_out=held_out)[-1].id
        return Job(
            id=_name([parent, "test"]), model=self.model, stage=None, seed=seed, parent=parent, split="test"
        )


def _points_per_stage(lengths: list[int]) -> int:
    """Stages share a trial's curve points equally, and the others get what a short one cannot use."""
    points, ascending = CURVE_POINTS, sorted(lengths)
    while len(ascending) > 1 and ascending[0] < points / len(ascending):
        points -= ascending.pop(0)
    return max(1, points // len(ascending))


def _described(stage: StageSettings) -> Options:
    # Defaults are left out so that a setting added later changes no stored id.
    return stage.model_dump(mode="json", exclude_defaults=True)


def _name(history: Sequence[object]) -> str:
    return hashlib.sha256(json.dumps(history, sort_keys=True).encode()).hexdigest()[:16]


class Configuration(BaseModel):
    """One set of settings, and where it came from. It is one row of the leaderboard."""

    model_config = RENAMED_FIELDS

    origin: Literal["search", "branch", "mixture", "train", "external"] = "search"
    """What added it: a search of the space, the mixture search, `train`, or `evaluate --add`."""
    reasons: list[str] = Field(default=[], validation_alias="roles", serialization_alias="roles")
    """Why the mixture search trained it in full: `answer`, or in older runs a baseline or a proposal."""
    rungs: list[int] = []
    """The steps at which it may be pruned."""
    rows: list[str] = []
    """The names of the sweep file's `rows` that it stands for."""
    point: Options = {}
    """What the search chose, by dotted path."""
    params: Options = {}
    """What was set, as the user would write it."""
    weights: Path | None = None
    settings: Settings

    def merged_with(self, proposed: "Configuration") -> "Configuration":
        """What to record when this configuration, which is already recorded, is proposed again.

        A sweep adopts a configuration that `train` ran. A configuration keeps its rungs and all its reasons.
        """
        if proposed.origin == "train" or proposed is self:
            return self
        base = proposed if self.origin in ("train", proposed.origin) and not proposed.reasons else self
        reasons = list(dict.fromkeys(self.reasons + proposed.reasons))
        return base.model_copy(update={"reasons": reasons, "rungs": self.rungs})

    @property
    def is_external(self) -> bool:
        """Whether `evaluate --add` scored it, so that this run never trains it."""
        return self.origin == "external"

    @property
    def is_outputs(self) -> bool:
        """Whether it was added from a folder of outputs, and so has no model to run."""
        return bool(self.settings.model["name"] == OUTPUTS_MODEL)

    @property
    def is_branch(self) -> bool:
        """Whether it finishes a shared trunk on its own mixture. A branch is never ranked."""
        return self.origin == "branch"
