"""Fused CPU kernels, compiled by numba on first use and cached on disk.

Each kernel stands in for a few lines of torch, which define the result and run everywhere else: on
other devices and types, under `torch.compile` and export, and inside `disabled()`. Import the kernel
modules where they are called, since numba is slow to load.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

_enabled = ContextVar("kernels_enabled", default=True)


def usable(*tensors: Tensor) -> bool:
    """Whether a kernel may take these tensors."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    return (
        _enabled.get()
        and not torch._C._are_functorch_transforms_active()
        and all(tensor.device.type == "cpu" and tensor.dtype == torch.float32 for tensor in tensors)
    )


@contextmanager
def disabled() -> Iterator[None]:
    """Run plain torch alone within this block, for second derivatives or for counting operations."""
    token = _enabled.set(False)
    try:
        yield
    finally:
        _enabled.reset(token)
