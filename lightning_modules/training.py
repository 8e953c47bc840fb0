"""The one training path: `train` and every trial of a sweep call `run_job`."""

import time
import traceback
from collections import Counter
from collections.abc import Callable
from typing import Any, cast

import torch

from data_shards.errors import InputError
from lightning_modules.checkpoints import Checkpoint, load_weights, require_checkpoint, save_checkpoint
from lightning_modules.data import open_stream, scored_readers, step_loader
from lightning_modules.dehazer import Dehazer
from lightning_modules.devices import claim_device, is_out_of_memory, random_state, restore_random_state
from lightning_modules.fitting import fit
from lightning_modules.methods import METHODS
from lightning_modules.methods.base import TrainingMethod
from lightning_modules.models import build_model
from lightning_modules.scoring import DivergedError, score_sources
from lightning_modules.settings import Job, Outcome, StageSettings, Update, Workplace
from lightning_modules.supervision import Supervisor


def run_job(job: Job, workplace: Workplace, report: Callable[[Update], None]) -> Outcome:
    """Train and score a job, from its checkpoint if it has one. Whatever goes wrong is in the outcome."""
    run = _JobRun(job, workplace, report)
    try:
        with claim_device(workplace) as device:
            return run.complete(device)
    except DivergedError as error:
        return run.outcome(status="diverged", message=str(error))
    except InputError as error:
        return run.outcome(status="failed", message=str(error))
    except Exception as error:
        status = "out_of_memory" if is_out_of_memory(error) else "failed"
        return run.outcome(status=status, message=traceback.format_exc().strip())


class _JobRun:
    def __init__(self, job: Job, workplace: Workplace, report: Callable[[Update], None]) -> None:
        self._job = job
        self._workplace = workplace
        self._report = report
        self._path = workplace.checkpoint(job.id)
        self._began = time.monotonic()
        self._inherited: Counter[str] = Counter()
        self._method: TrainingMethod | None = None
        self._step = 0
        self._loss: float | None = None

    def complete(self, device: torch.device) -> Outcome:
        job = self._job
        torch.manual_seed(job.seed)
        dehazer = build_model(job.model)
        state = self._restore(dehazer)
        if job.stage is not None and (state or self._step < job.stage.steps):
            dehazer = self._train(dehazer, job.stage, state, device)
        # Saved before scoring, so that a kill during a long validation costs no training.
        save_checkpoint(self._checkpoint(dehazer), self._path)
        scored = score_sources(
            dehazer.to(device), scored_readers(self._workplace), self._workplace.metrics, device
        )
        return self.outcome(status="finished", **vars(scored))

    def outcome(self, **fields: Any) -> Outcome:
        return Outcome(**self._position(), loss=self._loss, **fields)

    def _position(self) -> dict[str, Any]:
        delivered = self._inherited + Counter(self._method.crops if self._method else {})
        step = self._method.steps_done if self._method else self._step
        return {"step": step, "seconds": time.monotonic() - self._began, "delivered": dict(delivered)}

    def _checkpoint(self, dehazer: Dehazer) -> Checkpoint:
        return cast(
            Checkpoint, {"model": self._job.model, "weights": dehazer.state_dict(), **self._position()}
        )

    def _restore(self, dehazer: Dehazer) -> dict[str, Any]:
        """Give the dehazer its starting weights, and return the state of an interrupted stage, if any."""
        job = self._job
        if self._path.exists():
            own = require_checkpoint(self._path)
            dehazer.load_state_dict(own["weights"])
            self._began -= own["seconds"]
            self._step = own["step"]
            state = own.get("training", {})
            self._inherited = Counter(own["delivered"]) - Counter(state.get("crops", {}))
            return state
        if job.parent is not None:
            parent = require_checkpoint(self._workplace.checkpoint(job.parent))
            dehazer.load_state_dict(parent["weights"])
            self._inherited = Counter(parent["delivered"])
        elif job.weights is not None:
            load_weights(dehazer, job.weights)
        else:
            dehazer.load_pretrained()
        return {}

    def _train(
        self, dehazer: Dehazer, stage: StageSettings, state: dict[str, Any], device: torch.device
    ) -> Dehazer:
        workplace = self._workplace
        stream = open_stream(stage, workplace, self._job.seed, self._inherited)
        method = self._method = METHODS[dehazer.parts()[stage.part].method](dehazer, stage, stream.names)
        if state:
            method.resume(state)
            restore_random_state(state["random"], device)

        def save() -> None:
            checkpoint = self._checkpoint(method.scored_dehazer)
            checkpoint["training"] = {**method.training_state(), "random": random_state(device)}
            save_checkpoint(checkpoint, self._path)

        # Sources kept for testing are scored once, at the end.
        readers = {
            name: reader
            for name, reader in scored_readers(workplace).items()
            if workplace.sources[name].scored == "val"
        }
        supervisor = Supervisor(
            method, workplace, self._report, lambda: method.validate(readers, workplace.metrics), save
        )
        steps = range(method.steps_done, stage.steps)
        fit(
            method,
            step_loader(stream, steps, workplace.loader_workers, device.type == "cuda"),
            device,
            supervisor,
        )
        self._loss = supervisor.last_loss
        return method.scored_dehazer
