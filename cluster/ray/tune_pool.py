"""Running tasks as Ray Tune trials in reused workers. Tune places them, and the queue holds all state."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from cluster.common.environment import environment
from cluster.common.tasks import Overdue, Result, TaskQueue, Work
from cluster.ray.gpu_shares import spread_shares
from cluster.ray.guarded_work import GuardedWork, WorkError
from cluster.ray.internals import HEAD_NODE_RESOURCE, actor_of, free_abandoned_devices, keep_idle_workers
from cluster.ray.joined import node_sizes

# With several ranks, Ray Train reserves the devices, and Tune's actor only passes messages on.
_MESSENGER = {HEAD_NODE_RESOURCE: 0.001}


def run_with_tune(
    queue: TaskQueue,
    work: Work,
    slots: int,
    resources: Mapping[str, float],
    scratch: Path,
    workers: int = 1,
    overdue: Overdue = list,
) -> None:
    """Run `work` on every task of `queue` on the connected Ray, `slots` tasks at a time.

    Each task reserves `resources`, and Tune writes its files in `scratch`. If `workers` is over 1, each task
    runs on that many ranks of a torch process group. The workers of tasks that `overdue` names are killed.
    If `work` raises, its worker is lost too, and the reason that the queue gets is the traceback.
    An error in `queue` or `overdue` is raised at once, and disconnecting from Ray then ends the workers.
    """
    callbacks: list[tune.Callback] = []
    work = GuardedWork(work)
    if workers > 1:
        from cluster.ray.train_group import TrainGroup  # Ray Train is slow to import.

        work, resources = TrainGroup(work, workers, resources, scratch), _MESSENGER
        callbacks.append(_EverySecond(lambda _: free_abandoned_devices()))
    shares = spread_shares(node_sizes(), slots, resources.get("cpu", 1), resources.get("gpu", 0))
    searcher = _QueueSearcher(queue, shares)
    callbacks += [_Listener(searcher), _EverySecond(partial(_kill_overdue, searcher, overdue))]

    def reservation(config: dict[str, Any]) -> tune.PlacementGroupFactory:
        amounts = {**resources, "gpu": config.get("gpu", 0)}
        bundle = {name.upper() if name in ("cpu", "gpu") else name: each for name, each in amounts.items()}
        return tune.PlacementGroupFactory([bundle])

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
                search_alg=searcher,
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


class _Scheduler(FIFOScheduler):
    """Gives the worker that has just finished to the newest trial."""

    _kept: tuple[object, ...] = ()
    """The resources of the workers that have just finished."""

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        for resources in self._kept:
            keep_idle_workers(tune_controller, resources, -1)
        self._kept = ()
        # An older trial is waiting for a new worker. Tune would cancel that, and the pool would never fill.
        newest_first = reversed(tune_controller.get_trials())
        return next((trial for trial in newest_first if trial.status == Trial.PENDING), None)

    def on_trial_complete(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> None:
        keep_idle_workers(tune_controller, trial.placement_group_factory, 1)
        self._kept += (trial.placement_group_factory,)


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


class _QueueSearcher(_Stateless, Searcher):
    def __init__(self, queue: TaskQueue, shares: list[float]) -> None:
        super().__init__()
        self.queue = queue
        self.running: dict[str, str] = {}
        self.occupied: dict[str, float] = {}
        """The share of a GPU that each unfinished Tune trial holds."""
        self._shares = Counter(shares)

    @_escaping()
    def suggest(self, trial_id: str) -> Any:
        # Take a task only when it can start, so that the search decides with the latest results.
        if len(self.occupied) >= self._shares.total():
            return None
        task = self.queue.take()
        if task is None:
            return None if self.occupied else Searcher.FINISHED
        self.running[trial_id] = task.id
        self.occupied[trial_id] = max(self._shares - Counter(self.occupied.values()))
        return {"payload": task.payload, "gpu": self.occupied[trial_id]}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self.occupied.pop(trial_id, None)

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


@_escaping()
def _kill_overdue(searcher: _QueueSearcher, overdue: Overdue, trials: list[Trial]) -> None:
    """Kill overdue tasks' actors, and with them their ranks. Tune reports each as a lost worker."""
    tasks = set(overdue())
    for trial in trials:
        if searcher.running.get(trial.trial_id) in tasks and (actor := actor_of(trial)):
            ray.kill(actor)


class Worker(tune.Trainable):
    """The Tune actor that runs one task after another in the same process.

    Tasks run on a separate thread, so they never wait for the driver to collect their updates.
    All tasks share that one thread, because torch keeps the state of CUDA graphs per thread.
    """

    def setup(self, config: dict[str, Any], work: Work | None = None) -> None:
        assert work is not None
        self._work = work
        self._payloads: SimpleQueue[str] = SimpleQueue()
        self._messages: SimpleQueue[str | Result | BaseException] = SimpleQueue()
        threading.Thread(target=self._serve, daemon=True).start()
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._payloads.put(new_config["payload"])
        return True

    def _serve(self) -> None:
        while True:
            payload = self._payloads.get()
            try:
                self._messages.put(self._work(payload, self._messages.put))
            except BaseException as error:
                self._messages.put(error)

    def step(self) -> dict[str, Any]:
        """Return all waiting updates together, since each call costs the driver time, and any result."""
        updates: list[str] = []
        while not (updates and self._messages.empty()):
            message = self._messages.get()
            if isinstance(message, str):
                updates.append(message)
            elif isinstance(message, Result):
                if not message.worker_is_sound:
                    # Tune replaces an actor only if it raises.
                    self._messages.put(RuntimeError("this worker is replaced after a failure"))
                return {"updates": updates, "result": message.payload, "done": message.worker_is_sound}
            elif isinstance(message, WorkError):
                self._messages.put(RuntimeError("this worker is replaced after an error"))
                return {"updates": updates, "traceback": str(message)}
            elif updates:
                self._messages.put(message)
                break
            else:
                raise RuntimeError(f"{type(message).__name__}: {message}") from message
        return {"updates": updates}


class _Listener(tune.Callback):
    def __init__(self, searcher: _QueueSearcher) -> None:
        self._searcher = searcher

    @_escaping()
    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        for update in result.pop("updates"):
            self._searcher.queue.on_update(self._searcher.running[trial.trial_id], update)
        if "result" in result:
            self._searcher.queue.finish(self._searcher.running.pop(trial.trial_id), result.pop("result"))
        if "traceback" in result:
            task = self._searcher.running.pop(trial.trial_id)
            self._searcher.queue.on_worker_lost(task, result.pop("traceback"))

    @_escaping()
    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        if task := self._searcher.running.pop(trial.trial_id, None):
            self._searcher.queue.on_worker_lost(task, Path(trial.error_file).read_text().strip())
