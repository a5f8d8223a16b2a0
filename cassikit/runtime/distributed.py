"""Sharing work among the processes that `torchrun` starts. One process alone needs none of it."""

import atexit
import os
from collections.abc import Sequence
from typing import TypeVar

import torch
import torch.distributed as dist

T = TypeVar("T")


def rank() -> int:
    """This process's number. Process 0 prints and writes what all share."""
    return int(os.environ["RANK"]) if world_size() > 1 else 0


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def join() -> None:
    """Connect to the other processes, once."""
    if world_size() > 1 and not dist.is_initialized():
        dist.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")
        atexit.register(dist.destroy_process_group)


def share(items: Sequence[T]) -> list[T]:
    """This process's part of the items."""
    return list(items[rank() :: world_size()])


def collect(results: Sequence[T]) -> list[T]:
    """Every process's results, in the order of the items that `share` dealt out. All must call it."""
    if world_size() == 1:
        return list(results)
    join()
    parts: list[list[T]] = [[] for _ in range(world_size())]
    dist.all_gather_object(parts, list(results))
    return [part[index] for index in range(max(map(len, parts))) for part in parts if index < len(part)]
