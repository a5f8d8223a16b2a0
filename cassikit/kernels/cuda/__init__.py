"""Kernels for NVIDIA's GPUs, compiled by Triton on first use. `TRITON_INTERPRET=1` runs them on the CPU."""

from functools import partial
from typing import Any

import torch

from cassikit import kernels

check = partial(kernels.check, device=kernels.GPU)


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    """Run a kernel on the GPU that holds its first argument."""
    try:
        with torch.cuda.device_of(arguments[0]):
            kernel[grid](*arguments, **constants)
    except Exception as error:  # Triton has no one type for a missing compiler or an unsuitable GPU.
        raise kernels.CompilationError(error) from error
