"""Running each task on all the ranks of one Ray Train run, which stays up between tasks."""

import asyncio
import ipaddress
import os
import socket
import threading
import uuid
from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import ray
from ray import train
from ray.train.backend import Backend, BackendConfig
from ray.train.collective import broadcast_from_rank_zero

from cluster.common.tasks import Result, Work
from cluster.ray.internals import ping, trainer_without_cleaner

ANSWER_SECONDS = 60
_SETTINGS = {
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    # Imports from a network file system can take longer than the minute that Ray allows.
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "600",
}
# One rank may be decoding a dataset while the others wait. Ray notices a dead rank far sooner.
COLLECTIVE_TIMEOUT = timedelta(hours=2)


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
                partial(_serve, self._work, self._mailbox, bool(self._each["GPU"])),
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


def _serve(work: Work, mailbox: Any, has_gpu: bool) -> None:
    """Run one rank: join the process group, and then run one task after another."""
    rank = train.get_context().get_world_rank()
    _join(rank, train.get_context().get_world_size(), has_gpu)
    ray.get(mailbox.register.remote(ray.get_runtime_context().current_actor))

    def send(update: str) -> None:
        ray.get(mailbox.post.remote(rank, update))

    while True:
        mailbox.post.remote(rank, work(ray.get(mailbox.next_task.remote(rank)), send))


def _join(rank: int, count: int, has_gpu: bool) -> None:
    """Start the process group on Ray's own address. Ray's `TorchConfig` would listen on every interface."""
    import torch  # Imported here, so that the processes that only supervise the ranks stay small.
    from torch import distributed

    if has_gpu:
        from ray.train.torch import get_device

        torch.cuda.set_device(get_device())
    host = ray.util.get_node_ip_address()
    _choose_interface(host)
    descriptor = port = None
    if rank == 0:
        listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        port, descriptor = listener.getsockname()[1], listener.detach()
    host, port = broadcast_from_rank_zero((host, port))
    store = distributed.TCPStore(  # type: ignore[attr-defined]
        host, port, count, rank == 0, COLLECTIVE_TIMEOUT, master_listen_fd=descriptor
    )
    # With gloo as well as NCCL, ranks can exchange small values without waiting for their GPUs.
    backend = "cpu:gloo,cuda:nccl" if has_gpu else "gloo"
    distributed.init_process_group(
        backend, store=store, rank=rank, world_size=count, timeout=COLLECTIVE_TIMEOUT
    )


def _choose_interface(host: str) -> None:
    is_loopback = ipaddress.ip_address(host).is_loopback
    for name, addresses in psutil.net_if_addrs().items():
        if any(each.address == ("127.0.0.1" if is_loopback else host) for each in addresses):
            if is_loopback:
                os.environ.update(GLOO_SOCKET_IFNAME=name, NCCL_SOCKET_IFNAME=name)
            else:
                os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
