"""`Modulation` on the CPU, for inference."""

from typing import Any

from cassikit.kernels.inverted_residual import InvertedResidual, run_rows
from cassikit.kernels.launch import kernel

SIZE = 11


class Modulation(InvertedResidual):
    size, gated = SIZE, True

    @staticmethod
    @kernel
    def run(worker: int, *arrays: Any) -> None:
        run_rows(SIZE, True, worker, *arrays)
