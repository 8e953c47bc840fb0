"""Collective operations over the ranks of a job. Without a process group, there is one rank."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import torch
from torch import Tensor, distributed


def count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def gathered[Value](value: Value) -> list[Value]:
    """All-gather `value`, in rank order. Like every collective here, it waits for all the ranks."""
    values = [value] * count()
    if count() > 1:
        distributed.all_gather_object(values, value)
    return values


def broadcast[Value](compute: Callable[[], Value]) -> Value:
    """Run `compute` on rank 0 and broadcast the result, since nodes' clocks and file views may differ."""
    box: list[Any] = [compute() if rank() == 0 else None]
    if count() > 1:
        distributed.broadcast_object_list(box, 0)
    return cast(Value, box[0])


@contextmanager
def stopping_together(*errors: type[Exception]) -> Iterator[None]:
    """If any rank raises one of `errors` in the block, raise it on all, so that none is left waiting."""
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
    """Concatenate every rank's equally many `rows`. This uses CPU tensors, so it never waits for a GPU."""
    if count() == 1:
        return rows
    own = torch.tensor(rows)
    parts = [torch.empty_like(own) for _ in range(count())]
    distributed.all_gather(parts, own)
    return torch.cat(parts).tolist()
