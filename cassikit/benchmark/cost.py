"""What a reconstruction costs: time, memory and arithmetic."""

import ctypes
import math
import platform
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import psutil
import torch
from torch import Tensor

from cassikit import kernels
from cassikit.operators.base import Operator
from cassikit.runtime.runner import Runner

WARM_UP_ROWS = 32
#: Operations are counted on at most this many pixels, and scaled up.
COUNTED_PIXELS = 2**19
#: A first run that takes longer than this many seconds is not repeated, since setting up is little of it.
LONG_RUN = 5.0


class Meter:
    """Runs one method on one frame after another, and keeps what they cost."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.peak_bytes = 0
        self._gmacs: dict[tuple[int, int], float] = {}

    def __call__(self, y: Tensor, operator: Operator) -> tuple[Tensor, float, float]:
        """The cube, the warm time in seconds, and the GMAC."""
        shape = operator.scene_shape
        if shape in self._gmacs:
            return *self._timed(y, operator), self._gmacs[shape]
        # A few rows are enough to load libraries and kernels, which are no part of the method's cost.
        self.runner(*self._strip(y, operator, WARM_UP_ROWS))
        with self._watching_memory():
            cube, seconds = self._timed(y, operator)
        if seconds < LONG_RUN or self.runner.compiled:
            if self.runner.device.type == "cuda":  # A GPU records its second run.
                self.runner(y, operator)
            cube, seconds = self._timed(y, operator)
        self._gmacs[shape] = self._count(y, operator) if self.runner.method.learned else 0.0
        return cube, seconds, self._gmacs[shape]

    def _timed(self, y: Tensor, operator: Operator) -> tuple[Tensor, float]:
        start = time.perf_counter()
        cube = self.runner(y, operator)  # It returns on the CPU, so a GPU has finished.
        return cube, time.perf_counter() - start

    def _strip(self, y: Tensor, operator: Operator, rows: int) -> tuple[Tensor, Operator]:
        """The first rows of a frame with their camera, or all of it where the method needs that."""
        method, strip = self.runner.method, operator.upright().rows(slice(rows))
        if strip and not self.runner.compiled and method.network.reads_mask and method.misfit(strip) is None:
            return operator.turn(y)[:, :rows], strip
        return y, operator

    def _count(self, y: Tensor, operator: Operator) -> float:
        from torch.nn.attention import SDPBackend, sdpa_kernel
        from torch.utils.flop_counter import FlopCounterMode

        frame, part = self._strip(
            y, operator, max(WARM_UP_ROWS, COUNTED_PIXELS // operator.upright().scene_shape[1])
        )
        eager = torch.compiler.set_stance("force_eager") if self.runner.compiled else nullcontext()
        # The counter sees neither our fused kernels nor torch's fused attention.
        with (
            eager,
            kernels.disabled(),
            sdpa_kernel(SDPBackend.MATH),
            FlopCounterMode(display=False) as counter,
        ):
            self.runner(frame, part)
        return counter.get_total_flops() / 2e9 * math.prod(operator.scene_shape) / math.prod(part.scene_shape)

    @contextmanager
    def _watching_memory(self) -> Iterator[None]:
        device = self.runner.device
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)
            before = torch.cuda.memory_allocated(device)
            yield
            self.peak_bytes = max(self.peak_bytes, torch.cuda.max_memory_allocated(device) - before)
            return
        if platform.libc_ver()[0] == "glibc":  # Memory that earlier runs freed would hide this one's.
            ctypes.CDLL(None).malloc_trim(0)
        process, done = psutil.Process(), threading.Event()
        before = process.memory_info().rss

        def watch() -> None:
            finished = False
            while not finished:
                finished = done.wait(0.005)
                self.peak_bytes = max(self.peak_bytes, process.memory_info().rss - before)

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()
