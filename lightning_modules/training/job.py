"""Trains and scores one job. The `train` command and every job of a sweep call `run_job`."""

import math
import time
import traceback
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from data_shards.common.plugins.references import plugin_models
from data_shards.errors import InputError
from data_shards.storage.pairs import PairReader
from lightning_modules.dehazer import Dehazer
from lightning_modules.detection.scoring import score_detection
from lightning_modules.distributed import ranks
from lightning_modules.hardware.devices import (
    claim_device,
    cudnn_settings,
    is_out_of_memory,
    random_state,
    restore_random_state,
)
from lightning_modules.jobs.heartbeat import Pulse
from lightning_modules.jobs.own_code import OWN_PARTS
from lightning_modules.jobs.schema import CurvePoint, Job, Outcome, RuntimeConfig, StageSettings, Update
from lightning_modules.methods import METHODS
from lightning_modules.methods.base import TrainingMethod
from lightning_modules.networks import NETWORKS
from lightning_modules.networks.building import build_model
from lightning_modules.scoring.sources import (
    DivergedError,
    PausedError,
    Scored,
    score_sources,
    tiles_that_fit,
)
from lightning_modules.training.batches import open_stream, scored_readers, step_batches, validation_readers
from lightning_modules.training.faults import environment_fault
from lightning_modules.training.own_module.state import seed_generators
from lightning_modules.training.own_module.training import OwnTraining
from lightning_modules.training.supervisor import Supervisor, is_pause_requested
from lightning_modules.training.trainer import fit
from lightning_modules.weights.checkpoints import (
    Checkpoint,
    DamagedCheckpointError,
    load_weights,
    require_checkpoint,
    save_checkpoint,
)


def run_job(
    job: Job,
    runtime: RuntimeConfig,
    report: Callable[[Update], None],
    pulse: Pulse | None = None,
    on_error: Callable[[Exception], None] = lambda _: None,
) -> Outcome:
    """Train and score `job`, resuming from its checkpoint if it has one. Errors are returned as outcomes.

    `runtime` holds the run's data and resources. `report` gets the step and the loss about once a second, and
    `pulse` times the heartbeats. `on_error` gets the exception of a job that crashes. In a torch process
    group, every rank calls this function.
    """
    run = _JobRun(job, runtime.on_fold(job.fold), report, pulse or Pulse())
    try:
        with claim_device(runtime) as device:
            return run.complete(device)
    except DivergedError as error:
        return run.outcome(status="diverged", message=str(error))
    except PausedError:
        return run.outcome(status="paused")
    except Exception as error:
        on_error(error)
        if run.lost_checkpoint:
            return run.outcome(status="paused", message=str(error), lost_checkpoint=run.lost_checkpoint)
        if fault := environment_fault(error, runtime):
            return run.outcome(status="paused", message=fault, is_environment_fault=True)
        status = "out_of_memory" if is_out_of_memory(error) else "failed"
        message = str(error) if isinstance(error, InputError) else traceback.format_exc().strip()
        return run.outcome(status=status, message=message)


class _JobRun:
    def __init__(
        self, job: Job, runtime: RuntimeConfig, report: Callable[[Update], None], pulse: Pulse
    ) -> None:
        self._job = job
        self._runtime = runtime
        self._report = report
        self._pulse = pulse
        self.lost_checkpoint: str | None = None
        self._path = runtime.checkpoint(job.id)
        self._began = time.monotonic()
        self._deadline = self._began + (job.allowed_seconds or math.inf)
        self._inherited: Counter[str] = Counter()
        """The crops drawn from each source before the current mixture began."""
        self._state: dict[str, Any] = {}
        """The training state of the unfinished stage that this job resumes, if any."""
        self._unsent: list[CurvePoint] = []
        """The curve points that no update has carried. Checkpoints hold them, so that a kill loses none."""
        self._tiles = job.tiles
        self._method: TrainingMethod | OwnTraining | None = None
        self._supervisor: Supervisor | None = None

    def complete(self, device: torch.device) -> Outcome:
        job, runtime = self._job, self._runtime
        with ranks.stopping_together(PausedError):
            self._pause_if_requested()
        # A plugin is imported first, since its file may seed or draw. It may use any global generator.
        plugins = [NETWORKS[reference] for reference in plugin_models(job.model)]
        (seed_generators if plugins else torch.manual_seed)(job.seed)
        dehazer = build_model(job.model)
        is_trained = self._restore(dehazer)
        if job.stage is not None and not is_trained:
            dehazer = self._train(dehazer, job.stage, device)
        elif job.split == "val" and not is_trained:
            self._save(self._checkpoint(dehazer))
        is_end = job.split == "val" and (job.stage is None or job.last_step == job.stage.steps)
        beat = self._pulse.beat
        readers = scored_readers(runtime, beat) if is_end else validation_readers(runtime, job.split, beat)
        samples = runtime.samples / f"{job.id}.jpg" if runtime.samples and is_end else None
        scored = self._score(dehazer.to(device), readers, device, samples)
        if (task := runtime.detection) and (is_end or task.is_objective or job.split == "test"):
            scored.scores |= score_detection(
                dehazer, task, job.split, runtime.resize, device, self._pause_if_requested
            )
        return self.outcome(status="finished", **vars(scored))

    def _score(
        self, dehazer: Dehazer, readers: Mapping[str, PairReader], device: torch.device, samples: Path | None
    ) -> Scored:
        metrics = self._runtime.metrics
        with self._pulse.scoring(readers.values()):
            scored = score_sources(
                dehazer, readers, metrics, device, self._pause_if_requested, samples, self._tiles
            )
        self._tiles = self._tiles | scored.tiles
        return scored

    def _choose_tiles(self, learner: nn.Module, scored: Dehazer, device: torch.device) -> None:
        """Find out before the first step whether the largest images fit, beside the optimiser's state."""
        learning = sum(each.nbytes for each in learner.parameters() if each.requires_grad)
        # Gradients, and Adam's two moments.
        reserved = torch.empty(3 * learning, dtype=torch.uint8, device=device)
        learner.to(device)
        readers = scored_readers(self._runtime, self._pulse.beat)
        self._tiles = tiles_that_fit(scored, readers, self._runtime.metrics, device, self._tiles)
        del reserved

    def _pause_if_requested(self, *_: object) -> None:
        self._pulse.beat()
        if is_pause_requested(self._runtime):
            raise PausedError

    def _save(self, checkpoint: Checkpoint) -> None:
        if ranks.rank() == 0:
            with self._pulse.during("saving a checkpoint"):
                save_checkpoint(checkpoint, self._path)

    def outcome(self, **fields: Any) -> Outcome:
        return Outcome(
            step=self._job.earlier_steps + self._step,
            taken=self._supervisor.taken if self._supervisor else 0,
            loss=self._supervisor.last_loss if self._supervisor else None,
            points=self._unsent,
            seconds=time.monotonic() - self._began,
            delivered=self._delivered,
            **fields,
        )

    @property
    def _step(self) -> int:
        return self._method.steps_done if self._method else self._state.get("step", self._job.first_step)

    @property
    def _delivered(self) -> dict[str, int]:
        return dict(
            self._inherited + Counter(self._method.crops if self._method else self._state.get("crops"))
        )

    def _checkpoint(self, dehazer: Dehazer) -> Checkpoint:
        return Checkpoint(
            model=self._job.model,
            weights=dehazer.state_dict(),
            step=self._step,
            seconds=time.monotonic() - self._began,
            delivered=self._delivered,
            points=[point.model_dump() for point in self._unsent],
        )

    def _restore(self, dehazer: Dehazer) -> bool:
        """Load the initial weights. Return True if an earlier attempt already reached the job's last step."""
        job, is_retry = self._job, ranks.broadcast(self._path.exists)
        if not is_retry and job.parent is None:
            if job.weights is not None:
                load_weights(dehazer, job.weights)
            else:
                dehazer.load_pretrained()
            return False
        path = self._path if is_retry else self._runtime.checkpoint(str(job.parent))
        try:
            start = ranks.broadcast(lambda: require_checkpoint(path))
        except DamagedCheckpointError:
            self.lost_checkpoint = job.id if is_retry else job.parent
            raise
        dehazer.load_state_dict(start["weights"])
        self._state = start.get("training", {})
        if is_retry:
            self._began -= start["seconds"]
            self._state["step"] = start["step"]
            self._unsent += map(CurvePoint.model_validate, start.get("points", []))
        elif self._state and job.stage:
            # The parent ended within this stage, or ended the stage whose optimiser this one keeps.
            self._state["step"] = job.first_step
            if job.is_branch or not (job.first_step or job.stage.mixed_before):
                self._state["crops"] = {}
        self._inherited = Counter(start["delivered"]) - Counter(self._state.get("crops"))
        return is_retry and start["step"] == job.last_step

    def _train(self, dehazer: Dehazer, stage: StageSettings, device: torch.device) -> Dehazer:
        job, runtime = self._job, self._runtime
        stream = open_stream(stage, runtime, job.seed, self._inherited, self._pulse.beat)
        method: TrainingMethod | OwnTraining
        if stage.part in OWN_PARTS:
            method = OwnTraining(dehazer, job.model, stage, stream.names, device)
            self._choose_tiles(dehazer, method.scored_dehazer, device)
        else:
            method = METHODS[dehazer.parts()[stage.part].method](dehazer, stage, stream.names, device)
            self._choose_tiles(method, method.scored_dehazer, device)
            method.speed_up(job.model, runtime, device)
        if self._state:
            method.resume(self._state)
            restore_random_state(self._state["random"], device)
        self._method = method

        def save() -> None:
            checkpoint = self._checkpoint(method.scored_dehazer)
            if method.steps_done < stage.steps or stage.steps_after:
                checkpoint["training"] = {**method.training_state(), "random": random_state(device)}
            self._save(checkpoint)

        def images() -> dict[str, PairReader]:
            with self._pulse.during("loading the validation images"):
                return validation_readers(runtime, progress=self._pulse.beat)

        def validate() -> Scored:
            return self._score(method.scored_dehazer, images(), device, None)

        self._supervisor = Supervisor(
            method, job, self._deadline, runtime, self._report, validate, save, self._pulse, self._unsent
        )
        origin = job.first_step if job.is_branch else -stage.mixed_before
        steps = range(method.steps_done - origin, job.last_step - origin)
        with (
            cudnn_settings(benchmark=method.has_fixed_shape, tf32=torch.backends.cudnn.allow_tf32),
            self._pulse.training(stage, ranks.count(), runtime.compile),
        ):
            batches = step_batches(stream, steps, runtime, device)
            if isinstance(method, OwnTraining):
                folder = self._path.with_suffix("")
                method.fit(batches, self._supervisor.after_step, folder, images, self._pulse)
            else:
                fit(method, batches, device, self._supervisor.after_step)
        # Before scoring, so that a kill during a long validation costs no training.
        save()
        method.free_memory()
        return method.scored_dehazer
