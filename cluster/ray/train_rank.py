"""One rank of a Ray Train group: it joins the process group and then runs one task after another."""

import ipaddress
import os
import socket
from datetime import timedelta
from typing import Any

import psutil
import ray
from ray import train
from ray.train.collective import broadcast_from_rank_zero

from cluster.common.tasks import Work

# One rank may be decoding a dataset while the others wait. Ray notices a dead rank far sooner.
COLLECTIVE_TIMEOUT = timedelta(hours=2)


def serve(work: Work, mailbox: Any, has_gpu: bool) -> None:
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
