"""Running each task on all the ranks of one Ray Train run, which stays up between tasks."""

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
from ray.train.backend import Backend, BackendConfig

from cluster.common.tasks import Result, Work
from cluster.ray.internals import ping, trainer_without_cleaner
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
    """Wraps `work` to run on every rank. The ranks start with the first task and end with this process."""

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
        self._mailbox.broadcast.remote(payload)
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
                # This rank may have failed because another died. If so, raise, to report a lost worker.
                ray.get(self._mailbox.check_alive.remote(), timeout=ANSWER_SECONDS)
                return Result(*message)
        return results[0]

    def _fit(self) -> None:
        os.environ.update(_SETTINGS)
        try:
            trainer_without_cleaner()(
                partial(serve, self._work, self._mailbox, bool(self._each["GPU"])),
                backend_config=_Config(),
                scaling_config=train.ScalingConfig(
                    num_workers=self._ranks, use_gpu=bool(self._each["GPU"]), resources_per_worker=self._each
                ),
                run_config=train.RunConfig(name=f"train-{uuid.uuid4().hex}", storage_path=str(self._scratch)),
            ).fit()
        except Exception as error:
            self._mailbox.post.remote(0, RuntimeError(str(error)))


class _SharedCards(Backend):
    """NCCL copies directly between GPUs only if each rank can see the other ranks' GPUs."""

    share_cuda_visible_devices = True


class _Config(BackendConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedCards


class _Mailbox:
    """Carries tasks to the ranks and messages back. Ray Train cannot send, and only polls for reports."""

    def __init__(self, ranks: int) -> None:
        self._tasks: list[asyncio.Queue[str]] = [asyncio.Queue() for _ in range(ranks)]
        self._messages: asyncio.Queue[tuple[int, str | Result | Exception]] = asyncio.Queue()
        self._members: list[Any] = []

    async def register(self, actor: Any) -> None:
        self._members.append(actor)

    async def check_alive(self) -> None:
        await asyncio.gather(*map(ping, self._members))

    async def broadcast(self, payload: str) -> None:
        for tasks in self._tasks:
            tasks.put_nowait(payload)

    async def next_task(self, rank: int) -> str:
        return await self._tasks[rank].get()

    async def post(self, rank: int, message: str | Result | Exception) -> None:
        self._messages.put_nowait((rank, message))

    async def next_message(self) -> tuple[int, str | Result | Exception]:
        return await self._messages.get()
