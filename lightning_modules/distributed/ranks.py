"""The processes that share a job: torch's default process group, or this process alone."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, distributed

Value = TypeVar("Value")


def count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def gathered(value: Value) -> list[Value]:
    """Every rank's value, in order. Like all below, it waits until every rank has called it."""
    values = [value] * count()
    if count() > 1:
        distributed.all_gather_object(values, value)
    return values


def broadcast(compute: Callable[[], Value]) -> Value:
    """What the first rank computes. Clocks differ between nodes, and so may what they see of a folder."""
    box: list[Any] = [compute() if rank() == 0 else None]
    if count() > 1:
        distributed.broadcast_object_list(box, 0)
    return cast(Value, box[0])


@contextmanager
def stopping_together(*errors: type[Exception]) -> Iterator[None]:
    """If any rank raises one of these, all do, and none is left waiting."""
    raised = None
    try:
        yield
    except errors as error:
        raised = error
    for each in gathered(raised):
        if each is not None:
            raise each


def summed(tensor: Tensor) -> Tensor:
    if count() > 1:
        tensor = tensor.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(tensor)
    return tensor


def joined(rows: list[list[int]]) -> list[list[int]]:
    """Every rank's rows, of which each has as many. They travel between hosts, and wait for no GPU."""
    if count() == 1:
        return rows
    own = torch.tensor(rows)
    parts = [torch.empty_like(own) for _ in range(count())]
    distributed.all_gather(parts, own)
    return torch.cat(parts).tolist()
