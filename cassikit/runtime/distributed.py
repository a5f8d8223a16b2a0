"""Sharing work among the processes that `torchrun` starts. Nothing is shared unless it is asked for."""

import atexit
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import psutil
import torch
import torch.distributed as dist

_sharing = ContextVar("sharing", default=False)


@contextmanager
def share_work() -> Iterator[None]:
    """Within this block, `reconstruct`, `bench`, `train` and `compare` share their work among processes.

    Every process that `torchrun` started must make the same calls. In a lone process it changes nothing.
    """
    token = _sharing.set(True)
    try:
        yield
    finally:
        _sharing.reset(token)


def launched() -> bool:
    """Whether `torchrun` itself started this process. Its variables alone may be left over, or inherited."""
    parent = psutil.Process().parent()
    return parent is not None and any(
        "torchrun" in word or "torch.distributed" in word for word in parent.cmdline()
    )


def rank() -> int:
    """This process's number. Process 0 prints and writes what all share."""
    return int(os.environ["RANK"]) if world_size() > 1 else 0


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if _sharing.get() else 1


def join() -> None:
    """Connect to the other processes, once."""
    if world_size() > 1 and not dist.is_initialized():
        has_nccl = torch.cuda.is_available() and dist.is_nccl_available()
        # The Gloo of torch 2.9 greets on standard output, where it would spoil the results.
        output = os.dup(1)
        os.dup2(2, 1)
        try:
            dist.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo")
        finally:
            os.dup2(output, 1)
            os.close(output)
        atexit.register(dist.destroy_process_group)


def share[T](items: Sequence[T]) -> list[T]:
    """This process's part of the items."""
    return list(items[rank() :: world_size()])


def collect[T](results: Sequence[T]) -> list[T]:
    """Every process's results, in the order of the items that `share` dealt out. All must call it."""
    if world_size() == 1:
        return list(results)
    join()
    parts: list[list[T]] = [[] for _ in range(world_size())]
    dist.all_gather_object(parts, list(results))
    return [part[index] for index in range(max(map(len, parts))) for part in parts if index < len(part)]
