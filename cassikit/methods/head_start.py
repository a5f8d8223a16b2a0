"""The spec field `head_start`: the Gaussian start and a cube from every stage, for any framework.

The framework knows nothing of it. Its first denoiser is handed the Gaussian start in place of its input, and
what each denoiser returns counts as that stage's cube.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from cassikit.errors import CassiError
from cassikit.layers.gaussian import gaussian_estimate
from cassikit.operators.base import Operator
from cassikit.plugin.interfaces import Denoiser, Reconstructor, Unfolding

ITERATIONS = 30


@dataclass
class Pass:
    """One reconstruction: the start until it is handed over, and the denoisers' cubes if they are wanted."""

    start: Tensor | None = None
    shape: tuple[int, ...] | None = None
    cubes: list[Tensor] = field(default_factory=list)

    def with_earlier(self, results: list[Tensor]) -> list[Tensor]:
        """The framework's own cubes, after those of the earlier stages that it did not show."""
        return self.cubes[:-1] + results


_current: ContextVar[Pass] = ContextVar("pass")


class Watched(nn.Module):
    """A denoiser that takes part in the current `Pass`."""

    def __init__(self, denoiser: Denoiser) -> None:
        super().__init__()
        self.denoiser = denoiser

    def forward(self, cube: Tensor, sigma: Tensor | None = None, state: Any = None) -> tuple[Tensor, Any]:
        current = _current.get(Pass())
        if (start := current.start) is not None:
            rows, columns = (cube.shape[axis] - start.shape[axis] for axis in (2, 3))
            if cube.shape[:2] != start.shape[:2] or min(rows, columns) < 0:
                raise CassiError("`head_start` needs a framework whose denoiser sees the cube. Leave it out.")
            cube, current.start = F.pad(start, (0, columns, 0, rows)).to(cube), None
        cube, state = self.denoiser(cube, sigma, state)
        if current.shape:
            current.cubes.append(cube[..., : current.shape[0], : current.shape[1]])
        return cube, state


@contextmanager
def head_start(network: Reconstructor, y: Tensor, operator: Operator, every_stage: bool) -> Iterator[Pass]:
    """Within this block, the network gets whichever of the two it lacks."""
    start = None if network.gaussian_start else gaussian_estimate(y, operator, ITERATIONS)
    token = _current.set(
        Pass(start, operator.scene_shape if every_stage and not isinstance(network, Unfolding) else None)
    )
    try:
        yield _current.get()
    finally:
        _current.reset(token)
