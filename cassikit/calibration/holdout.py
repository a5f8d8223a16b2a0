"""Judging a camera with no ground truth, by the sensor's pixels that a method was not shown."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from cassikit.layers.sequential import is_side
from cassikit.operators.base import Operator
from cassikit.operators.solvers import as_float64

HELD_OUT = 0.03


@torch.no_grad()
def held_out_score(
    reconstruct: Callable[[Tensor, Operator], Tensor], y: Tensor, operator: Operator, seed: int = 0
) -> float:
    """Hide 3% of the frames' pixels, reconstruct from the rest, and predict them.

    It tells which of two cameras explains a frame better, with one method and seed. It does not rank methods.

    Args:
        reconstruct: a method or a `Runner`.
        y: frames, `(N, rows, columns)`.
        operator: the camera to judge.
        seed: picks the hidden pixels.

    Returns:
        The hidden pixels' signal-to-error ratio in dB. Higher is better, and the sensor's noise caps it.
    """
    count = y[0].numel()
    chosen = torch.randperm(count, generator=torch.Generator().manual_seed(seed)) < math.ceil(
        HELD_OUT * count
    )
    # The draw turns with the direction of dispersion.
    held = operator.keep_valid(operator.turn_back(chosen.view(operator.turn(y[0]).shape)).to(y))
    exposures = operator.measurements(held)
    if not is_side(exposures[0][1]):  # A side image has units of its own, and is not what is being judged.
        for part, camera in exposures:
            part *= not is_side(camera)
    cube = reconstruct(y * (1 - held), operator.replace(valid=operator.keep_valid(1 - held)))
    error = as_float64((operator(cube.to(y)) - y) * held)
    return 10 * math.log10(as_float64(y * held).square().sum() / error.square().sum().clamp_min(1e-300))
