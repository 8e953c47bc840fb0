"""Running each task on all the ranks of one Ray Train run, which stays up between tasks."""

import asyncio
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
from cluster.ray.guarded_work import WorkError
from cluster.ray.internals import ping, trainer_without_cleaner

ANSWER_SECONDS = 60
LOOPBACK = "127.0.0.1"
_SETTINGS = {
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    # Ray would replace `print` and the root logger, and copy all that a rank prints to its own files.
    "RAY_TRAIN_ENABLE_PRINT_PATCH": "0",
    "RAY_TRAIN_ENABLE_WORKER_STRUCTURED_LOGGING": "0",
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
            if isinstance(message, str):
                send(message)
            elif isinstance(message, RuntimeError):
                raise message
            elif isinstance(message, Result) and message.worker_is_sound:
                results[rank] = message
            else:
                # This rank may have failed because another died. If so, raise, to report a lost worker.
                ray.get(self._mailbox.check_alive.remote(), timeout=ANSWER_SECONDS)
                if isinstance(message, Exception):
                    raise message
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
        self._nodes: set[str] = set()
        self._all_registered = asyncio.Barrier(ranks)

    async def register(self, actor: Any, node: str) -> int:
        """Wait for all the ranks, and return the number of nodes that they are on."""
        self._members.append(actor)
        self._nodes.add(node)
        await self._all_registered.wait()
        return len(self._nodes)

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
    context = ray.get_runtime_context()
    nodes = ray.get(mailbox.register.remote(context.current_actor, context.get_node_id()))
    host = LOOPBACK if nodes == 1 else ray.util.get_node_ip_address()
    _join(rank, train.get_context().get_world_size(), has_gpu, host)

    def send(update: str) -> None:
        ray.get(mailbox.post.remote(rank, update))

    while True:
        try:
            mailbox.post.remote(rank, work(ray.get(mailbox.next_task.remote(rank)), send))
        except WorkError as error:
            mailbox.post.remote(rank, error)


def _join(rank: int, count: int, has_gpu: bool, host: str) -> None:
    """Start the process group, listening only at `host`, because none of its ports can ask for a token.

    Ray's `TorchConfig` would listen on every interface.
    """
    import torch  # Imported here, so that the processes that only supervise the ranks stay small.
    from torch import distributed

    if has_gpu:
        from ray.train.torch import get_device

        torch.cuda.set_device(get_device())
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
    """Point gloo and NCCL at the interface of `host`. Across nodes, the user may have chosen another."""
    for name, addresses in psutil.net_if_addrs().items():
        if any(each.address == host for each in addresses):
            # Without the equals sign, NCCL takes every interface whose name begins like this.
            for variable, value in {"GLOO_SOCKET_IFNAME": name, "NCCL_SOCKET_IFNAME": f"={name}"}.items():
                if host == LOOPBACK or not os.environ.get(variable):
                    os.environ[variable] = value
