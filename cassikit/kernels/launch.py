"""Compiling kernels, and calling them on tensors with torch's thread count."""

import threading
from collections.abc import Callable
from functools import wraps
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

# Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "cache": True,
    "no_cfunc_wrapper": True,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz", "arcp"},
}
# numba's fallback thread pool aborts the process if two Python threads enter it at once.
_one_at_a_time = threading.Lock()


def empty(*shape: int) -> Tensor:
    """A large float32 result, in NumPy's memory.

    glibc cannot put one of torch's aligned blocks into the gap that another of the same size has left, so
    a run of them grows the heap. Plain blocks fill those gaps.
    """
    return torch.from_numpy(np.empty(shape, np.float32))


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    return numba.njit(function, **_OPTIONS, **options)


def routine(function: Callable[..., Any]) -> Any:
    """Compile a function that kernels call."""
    return _compile(function, no_cpython_wrapper=True)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a routine that allocates nothing into its callers, with no counting of references."""
    return _compile(function, no_cpython_wrapper=True, _nrt=False, forceinline=True)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function with `prange` loops. It is called with contiguous tensors, and sees arrays."""
    compiled = _compile(function, parallel=True, nogil=True)

    @wraps(function)
    def launch(*arguments: Any) -> None:
        threads = torch.get_num_threads()
        with _one_at_a_time:
            before = numba.get_num_threads()
            numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
            compiled(*(a.detach().contiguous().numpy() if isinstance(a, Tensor) else a for a in arguments))
            numba.set_num_threads(before)
        if torch.get_num_threads() != threads:  # Starting numba's pool resets OpenMP's count.
            torch.set_num_threads(threads)

    return launch
