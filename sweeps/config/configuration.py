"""A trial with every shorthand written out, and the chain of jobs that trains it."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from lightning_modules.settings import Job, Options, StageSettings


class Settings(BaseModel):
    """What a configuration means. Two that are equal are trained once."""

    model: Options
    weights_sha256: str | None = None
    stages: list[StageSettings]

    @property
    def steps(self) -> int:
        return sum(stage.steps for stage in self.stages)

    @property
    def job_stages(self) -> Sequence[StageSettings | None]:
        """A model that needs no training still has one job, which scores it."""
        return self.stages or [None]

    @property
    def key(self) -> str:
        return self.jobs(seed=0)[-1].id

    def jobs(self, seed: int, weights: Path | None = None) -> list[Job]:
        """One per stage. An id depends only on what came before, so equal beginnings are shared."""
        # Without training there is nothing for a seed to change.
        seed = seed if self.stages else 0
        history: list[object] = [self.model, self.weights_sha256, seed]
        jobs: list[Job] = []
        for stage in self.job_stages:
            # Defaults are left out so that a setting added later changes no stored id.
            history.append(stage and stage.model_dump(mode="json", exclude_defaults=True))
            name = hashlib.sha256(json.dumps(history, sort_keys=True).encode()).hexdigest()[:16]
            parent = jobs[-1].id if jobs else None
            jobs.append(
                Job(id=name, model=self.model, stage=stage, seed=seed, parent=parent, weights=weights)
            )
        return jobs


class Configuration(BaseModel):
    """One row of a leaderboard."""

    origin: Literal["search", "train", "external"] = "search"
    """`external` rows were scored by `evaluate`, and not trained here."""
    rows: list[str] = []
    """The named rows that it stands for."""
    point: Options = {}
    """What the search chose, by dotted path."""
    params: Options = {}
    """What was set, as the user would write it."""
    weights: Path | None = None
    settings: Settings
