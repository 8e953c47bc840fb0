"""Work shared by the ranks of one Ray Train run, which stays up from one task to the next."""

import asyncio
import os
import threading
import uuid
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray import train
from ray.core.generated.gcs_pb2 import PlacementGroupTableData  # type: ignore[attr-defined]
from ray.train.backend import Backend, BackendConfig
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.placement_group import PlacementGroup

from cluster.common.tasks import Result, Work
from cluster.ray.train_rank import serve

ANSWER_SECONDS = 60
_SETTINGS = {
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    # Imports from a network file system can take longer than the minute that Ray allows.
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "600",
}


class TrainGroup:
    """Is itself `Work`. The ranks start with the first task, and end with the process that called it."""

    def __init__(self, work: Work, ranks: int, resources: Mapping[str, float], scratch: Path) -> None:
        self._work = work
        self._ranks = ranks
        self._each = {"CPU": max(1, resources["cpu"] // ranks), "GPU": resources.get("gpu", 0) // ranks}
        self._scratch = scratch
        self._mailbox: Any = None

    def __call__(self, payload: str, send: Callable[[str], None]) -> Result:
        if self._mailbox is None:
            self._mailbox = ray.remote(num_cpus=0)(_Mailbox).remote(self._ranks)
            threading.Thread(target=self._fit, daemon=True).start()
        self._mailbox.hand_out.remote(payload)
        results: dict[int, Result] = {}
        while len(results) < self._ranks:
            rank, message = ray.get(self._mailbox.next_message.remote())
            if isinstance(message, Exception):
                raise message
            if isinstance(message, str):
                send(message)
            elif message.worker_is_sound:
                results[rank] = message
            else:
                # A rank also fails when another dies. That is raised here, as the loss of a worker.
                ray.get(self._mailbox.roll_call.remote(), timeout=ANSWER_SECONDS)
                return Result(*message)
        return results[0]

    def _fit(self) -> None:
        os.environ.update(_SETTINGS)
        try:
            _Trainer(
                partial(serve, self._work, self._mailbox, bool(self._each["GPU"])),
                backend_config=_Config(),
                scaling_config=train.ScalingConfig(
                    num_workers=self._ranks, use_gpu=bool(self._each["GPU"]), resources_per_worker=self._each
                ),
                run_config=train.RunConfig(name=f"train-{uuid.uuid4().hex}", storage_path=str(self._scratch)),
            ).fit()
        except Exception as error:
            self._mailbox.post.remote(0, RuntimeError(str(error)))


def free_abandoned_devices() -> None:
    """Remove the reservations of this Ray job's groups that have ended, which Ray would keep."""
    job = bytes.fromhex(ray.get_runtime_context().get_job_id())
    for stored in ray._private.state.state._connect_and_get_accessor().get_placement_group_table():
        group = PlacementGroupTableData.FromString(stored)
        is_abandoned = group.creator_actor_dead and not ray.ActorID(group.creator_actor_id).is_nil()
        if is_abandoned and group.creator_job_id == job and group.state != group.REMOVED:
            ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID(group.placement_group_id)))


class _Trainer(DataParallelTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        # Ray's own cleaner asks the dashboard, which a private Ray does not run, and would never end.
        callbacks = super()._create_default_callbacks()
        return [each for each in callbacks if not isinstance(each, PlacementGroupCleanerCallback)]


class _SharedCards(Backend):
    """NCCL goes straight from card to card only if a rank can see its neighbours'."""

    share_cuda_visible_devices = True


class _Config(BackendConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedCards


class _Mailbox:
    """Ray Train has no way to send a running worker anything, and collects its reports only on a timer."""

    def __init__(self, ranks: int) -> None:
        self._tasks: list[asyncio.Queue[str]] = [asyncio.Queue() for _ in range(ranks)]
        self._messages: asyncio.Queue[tuple[int, str | Result | Exception]] = asyncio.Queue()
        self._members: list[Any] = []

    async def register(self, actor: Any) -> None:
        self._members.append(actor)

    async def roll_call(self) -> None:
        await asyncio.gather(*(actor.__ray_ready__.remote() for actor in self._members))

    async def hand_out(self, payload: str) -> None:
        for tasks in self._tasks:
            tasks.put_nowait(payload)

    async def next_task(self, rank: int) -> str:
        return await self._tasks[rank].get()

    async def post(self, rank: int, message: str | Result | Exception) -> None:
        self._messages.put_nowait((rank, message))

    async def next_message(self) -> tuple[int, str | Result | Exception]:
        return await self._messages.get()
