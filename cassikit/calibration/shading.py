"""The smooth field by which a scene must be multiplied to explain its frame, such as vignetting."""

import math

import numpy as np
import torch
from numpy.polynomial.legendre import legvander
from torch import Tensor

from cassikit.operators.base import Operator

# About this many of the frame's pixels are used.
_PIXELS = 40_000
# The field's shape is kept if it takes this share off the held-out rows' squared residual.
_LEAST_GAIN = 0.05


def shading(frame: Tensor, operator: Operator, cube: Tensor, degree: int) -> Tensor:
    """The `(H, W)` polynomial for which `operator(field · cube)`, plus a black level, is nearest the frame.

    It is a constant unless held-out rows confirm its shape. The cube is `(1 or B, H, W)`.
    """
    upright, frame, cube = operator.upright(), operator.turn(frame), operator.turn(cube)
    rows = slice(0, None, max(1, min(math.ceil(frame.numel() / _PIXELS), len(frame) // 32)))
    strip = upright.rows(rows)
    assert strip is not None
    down, along = (
        torch.tensor(legvander(np.linspace(-1, 1, side), degree).T) for side in upright.scene_shape
    )
    part = cube[None, :, rows].expand(-1, operator.bands, -1, -1)
    lit = torch.cat([strip(part * wave.float()) for wave in along]).double()
    orders = [(i, j) for i in range(degree + 1) for j in range(degree + 1 - i)]
    level = strip.keep_valid(torch.ones_like(lit[0])) * lit[0].mean()
    design = torch.stack([level, *(down[i, rows, None] * lit[j] for i, j in orders)], -1)
    target = strip.keep_valid(frame[rows]).double()

    def solve(terms: int, used: slice) -> Tensor:
        matrix = design[used, :, :terms].flatten(0, 1)
        gram = matrix.T @ matrix
        # Where no light falls, as outside a round field of view, the higher orders stay small.
        ridge = gram[1, 1] * torch.tensor([1e-9, 1e-9] + [1e-5] * (terms - 2)) + 1e-30
        return torch.linalg.solve(gram + ridge.diag(), matrix.T @ target[used].flatten())

    def held_out(terms: int) -> float:
        return float(
            (design[1::2, :, :terms] @ solve(terms, slice(0, None, 2)) - target[1::2]).square().sum()
        )

    terms = design.shape[2] if held_out(design.shape[2]) < (1 - _LEAST_GAIN) * held_out(2) else 2
    field = torch.zeros(upright.scene_shape, dtype=torch.float64)
    for weight, (i, j) in zip(solve(terms, slice(None))[1:], orders, strict=False):
        field += weight * down[i, :, None] * along[j]
    return operator.turn_back(field.float())
