"""Compiling and caching kernels, and calling them on tensors with torch's thread count."""

import hashlib
import inspect
import logging
import os
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
import torch
from numba._dispatcher import compute_fingerprint
from torch import Tensor

from cassikit.kernels import CompilationError
from cassikit.kernels.simd import LANES
from cassikit.kernels.workers import address_of, each_worker, sharing_out

logger = logging.getLogger(__name__)

# Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "no_cfunc_wrapper": True,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz", "arcp"},
}


def empty(*shape: int) -> Tensor:
    """A large float32 result, in NumPy's memory.

    glibc cannot put one of torch's aligned blocks into the gap that another of the same size has left, so
    a run of them grows the heap. Plain blocks fill those gaps.
    """
    return torch.from_numpy(np.empty(shape, np.float32))


def per_worker(*shape: int) -> Tensor:
    """Uninitialised scratch space of this shape for each thread."""
    return torch.empty(torch.get_num_threads(), *shape, dtype=torch.float32, device="cpu")


def to_pixels(image: Tensor) -> Tensor:
    """`(N, C, H, W)` as `(N, H, W, C)`, the order in which kernels work."""
    return image.permute(0, 2, 3, 1)


def to_image(pixels: Tensor) -> Tensor:
    return pixels.permute(0, 3, 1, 2)


def flat_pixels(image: Tensor | None) -> Tensor:
    """The values pixel by pixel. Kernels take an empty array for an absent one."""
    return empty(0) if image is None else to_pixels(image).reshape(-1)


@cache
def _fingerprint(file: str) -> str:
    """A hash of all that a file's machine code depends on. numba itself looks at that one file alone."""
    sources = [Path(file), *sorted(Path(__file__).parent.glob("*.py"))]
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources)) + bytes([LANES])).hexdigest()[:12]


@cache
def _warn_of_no_cache() -> None:
    logger.warning("No cache folder is writable, so each run compiles its kernels. Set NUMBA_CACHE_DIR.")


def _compile(function: Any, code: Any = None, names: Any = None, label: str = "", **options: Any) -> Any:
    """Compile a function or, under its name, other code with these globals."""
    renamed = FunctionType(code or function.__code__, names or function.__globals__)
    # numba names its cache files after the function, so each version of the code gets its own name.
    renamed.__qualname__ = f"{function.__qualname__}{label}_{_fingerprint(inspect.getfile(function))}"
    compiled = numba.njit(renamed, **_OPTIONS | options)
    try:
        compiled.enable_caching()
    except RuntimeError:
        _warn_of_no_cache()
    return compiled


def routine(function: Callable[..., Any]) -> Any:
    """Compile a function that kernels call."""
    return _compile(function, no_cpython_wrapper=True)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a routine that allocates nothing into its callers, with no counting of references."""
    return _compile(function, no_cpython_wrapper=True, _nrt=False, forceinline=True)


class _Pool:
    """numba's threads. With OpenMP, they are torch's as well."""

    def __init__(self) -> None:
        # numba's fallback pool aborts the process if two Python threads enter it at once.
        self.lock = threading.Lock()
        self.started = self.lost = False

    def run(self, compiled: Any, arguments: list[Any]) -> None:
        threads = torch.get_num_threads()
        with self.lock:
            self.started, before = True, numba.get_num_threads()
            wanted = min(threads, numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
            if wanted != before:
                numba.set_num_threads(wanted)
            try:
                compiled(_parallel_loop(), *arguments)
            finally:
                if wanted != before:
                    numba.set_num_threads(before)
                if torch.get_num_threads() != threads:  # Starting the pool resets OpenMP's count.
                    torch.set_num_threads(threads)

    def after_fork(self) -> None:
        """Threads do not survive a fork. numba would abort the child, and torch would wait for them."""
        if self.started:
            self.lost = True
            torch.set_num_threads(1)


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.after_fork)


@cache
def _parallel_loop() -> int:
    loop = _compile(each_worker, parallel=True, no_cfunc_wrapper=False, no_cpython_wrapper=True)
    compiled = loop.get_compile_result(numba.none(*[numba.int64] * 3))
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_cfunc_wrapper_name))


def _entry(loop: int, address: int, *arguments: Any) -> None:
    share_out(loop, address, len(arguments[0]), arguments)  # type: ignore[name-defined]  # noqa: F821


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function(worker, scratch, ...)`, which does one worker's share and allocates nothing.

    Call it as `(scratch, ...)`, with a row of scratch for each worker. Tensors arrive as contiguous arrays.
    """
    work = _compile(function, no_cpython_wrapper=True, _nrt=False)
    entry = _compile(
        function, _entry.__code__, {**globals(), "share_out": sharing_out(work)}, "_entry", nogil=True
    )
    addresses: dict[bytes, int] = {}

    def launch(*arguments: Any) -> None:
        arrays = tuple(a.detach().contiguous().numpy() if isinstance(a, Tensor) else a for a in arguments)
        try:
            if (kinds := compute_fingerprint(arrays)) not in addresses:
                addresses[kinds] = address_of(work, arrays)
            if torch.get_num_threads() == 1 or _pool.lost:
                entry(0, addresses[kinds], *arrays)
            else:
                _pool.run(entry, [addresses[kinds], *arrays])
        except MemoryError:
            raise
        except Exception as error:  # Compiled code raises nothing else.
            raise CompilationError(error) from error

    return launch
