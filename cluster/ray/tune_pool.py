"""Tasks as Ray Tune trials, in warm workers. Tune schedules; the queue keeps all state worth keeping."""

import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from cluster.common.environment import environment
from cluster.common.tasks import Overdue, TaskQueue, Work
from cluster.ray.gpu_shares import spread_shares
from cluster.ray.joined import node_sizes
from cluster.ray.tune_worker import Worker

# With several ranks, Ray Train reserves the devices, and Tune's actor only passes messages on.
_MESSENGER = {"node:__internal_head__": 0.001}


def run_with_tune(
    queue: TaskQueue,
    work: Work,
    slots: int,
    resources: Mapping[str, float],
    scratch: Path,
    workers: int = 1,
    overdue: Overdue = list,
) -> None:
    """Empty the queue on the connected Ray, `slots` tasks at a time, each holding `resources`.

    With several `workers`, each does `work` on every task, as one rank of a torch process group.
    The workers of the tasks that `overdue` names are killed. If `queue` or `overdue` raises, so does this,
    at once: disconnecting from Ray then ends the workers.
    """
    callbacks: list[tune.Callback] = []
    if workers > 1:
        from cluster.ray.train_group import TrainGroup, free_abandoned_devices  # Ray Train is slow to import.

        work, resources = TrainGroup(work, workers, resources, scratch), _MESSENGER
        callbacks.append(_EverySecond(lambda _: free_abandoned_devices()))
    feed = _Feed(queue, spread_shares(node_sizes(), slots, resources.get("cpu", 1), resources.get("gpu", 0)))
    callbacks += [_Listener(feed), _EverySecond(partial(_kill_overdue, feed, overdue))]

    def reservation(config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory([_bundle({**resources, "gpu": config.get("gpu", 0)})])

    settings = {
        "TUNE_DISABLE_AUTO_INIT": "1",
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_DISABLE_SIGINT_HANDLER": "1",
        "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),
        "TUNE_MAX_PENDING_TRIALS_PG": str(slots),
        "RAY_AIR_NEW_OUTPUT": "0",
        "RAY_CHDIR_TO_TRIAL_DIR": "0",
    }
    with environment(settings), _original_errors():
        tune.Tuner(
            tune.with_resources(tune.with_parameters(Worker, work=work), reservation),
            tune_config=tune.TuneConfig(
                search_alg=feed,
                scheduler=_Scheduler(),  # type: ignore[no-untyped-call]
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="tune",
                storage_path=str(scratch),
                verbose=0,
                callbacks=callbacks,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()


class _Escape(BaseException):
    """Carries an error past Tune, which would turn it into text and wait for workers that may hang."""


@contextmanager
def _escaping() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _Escape(error) from None


@contextmanager
def _original_errors() -> Iterator[None]:
    try:
        yield
    except _Escape as escape:
        raise escape.args[0] from None
    except tune.TuneError as error:
        cause: BaseException | None = error
        while cause := cause and cause.__context__:
            if isinstance(cause, OSError):  # Tune could not write its own files, as on a full disk.
                raise cause from None
        raise


def _bundle(resources: Mapping[str, float]) -> dict[str, float]:
    return {name.upper() if name in ("cpu", "gpu") else name: amount for name, amount in resources.items()}


class _Scheduler(FIFOScheduler):
    """Tune keeps every trial, on disk and in lists that it walks at each step. This drops ended ones."""

    _kept: tuple[object, ...] = ()
    """The resources of the workers that have just come free."""

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """The newest gets the worker that has just come free.

        An older one is waiting for a worker to start, and Tune would kill that: a busy pool would never fill.
        """
        for resources in self._kept:
            tune_controller._actor_cache.decrease_max(resources)
        self._kept = ()
        return next(
            (each for each in reversed(tune_controller._trials) if each.status == Trial.PENDING), None
        )

    def on_trial_complete(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> None:
        # Tune would end this worker if only trials with another share of a GPU are waiting.
        tune_controller._actor_cache.increase_max(trial.placement_group_factory)
        self._kept += (trial.placement_group_factory,)
        ended = tune_controller._stopped_trials
        for each in ended:
            tune_controller._trials.remove(each)
            tune_controller._trials_to_cache.discard(each)
            tune_controller._trial_metadata.pop(each.trial_id, None)
            for folder in (each.local_path, each.path):
                shutil.rmtree(folder, ignore_errors=True)
        ended.clear()


class _Stateless:
    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its configuration, but nothing is ever restored from that."""
        return {}


class _EverySecond(_Stateless, tune.Callback):
    def __init__(self, act: Callable[[list[Trial]], None]) -> None:
        self._act = act
        self._acted = 0.0

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        if time.monotonic() - self._acted >= 1:
            self._acted = time.monotonic()
            self._act(trials)


class _Feed(_Stateless, Searcher):
    def __init__(self, queue: TaskQueue, shares: list[float]) -> None:
        super().__init__()
        self.queue = queue
        self.unanswered: dict[str, str] = {}
        self.occupied: dict[str, float] = {}
        """The share of a GPU that each unfinished Tune trial holds."""
        self._shares = Counter(shares)

    @_escaping()
    def suggest(self, trial_id: str) -> Any:
        # A task is asked for only when it can start, so a search decides as late as it can.
        if len(self.occupied) >= self._shares.total():
            return None
        task = self.queue.take()
        if task is None:
            return None if self.occupied else Searcher.FINISHED
        self.unanswered[trial_id] = task.id
        self.occupied[trial_id] = max(self._shares - Counter(self.occupied.values()))
        return {"payload": task.payload, "gpu": self.occupied[trial_id]}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self.occupied.pop(trial_id, None)

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


@_escaping()
def _kill_overdue(feed: _Feed, overdue: Overdue, trials: list[Trial]) -> None:
    """Tune then reports the death as it does any other. The ranks of a task die with its Tune actor."""
    tasks = set(overdue())
    for trial in trials:
        if feed.unanswered.get(trial.trial_id) in tasks and (actor := trial.temporary_state.ray_actor):
            ray.kill(actor)


class _Listener(tune.Callback):
    def __init__(self, feed: _Feed) -> None:
        self._feed = feed

    @_escaping()
    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        for news in result.pop("news"):
            self._feed.queue.on_update(self._feed.unanswered[trial.trial_id], news)
        if "result" in result:
            # Taken out, or Tune would keep every trial's result in memory.
            self._feed.queue.finish(self._feed.unanswered.pop(trial.trial_id), result.pop("result"))

    @_escaping()
    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        if task := self._feed.unanswered.pop(trial.trial_id, None):
            self._feed.queue.on_worker_lost(task, Path(trial.error_file).read_text().strip())
