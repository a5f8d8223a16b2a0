"""Large frames, as overlapping strips of rows.

Dispersion runs along the rows, so a strip is an exact smaller camera, and only the denoiser sees its edges.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from cassikit.errors import CassiError
from cassikit.methods.method import Method
from cassikit.operators.base import Operator

MEMORY_BUDGET = 2.5 * 2**30
OVERLAP = 16
# Strips start on multiples of this, so that all of them meet a U-net's grid alike.
GRID = 16


def strip_height(method: Method, operator: Operator, batch: int) -> int:
    """The most rows that one reconstruction can take within the memory budget."""
    per_row = batch * operator.frame_shape[1] * operator.bands * method.network.bytes_per_voxel
    if not method.network.reads_mask:  # Such weights hold the whole mask.
        return operator.scene_shape[0]
    return max(4 * OVERLAP, int(MEMORY_BUDGET / per_row))


def reconstruct_in_strips(
    reconstruct: Callable[[Tensor, Operator], Tensor], y: Tensor, operator: Operator, height: int
) -> Tensor:
    """Reconstruct strips of about `height` rows, and cross-fade where they overlap."""
    rows, columns = operator.scene_shape
    if rows <= height or operator.rows(slice(0)) is None:
        return reconstruct(y, operator)
    if height < 3 * OVERLAP:
        raise CassiError(f"A tile of {height} rows is too small. Give at least {3 * OVERLAP}.")
    count = math.ceil((rows - OVERLAP) / (height - OVERLAP))
    stride = GRID * math.ceil((rows - OVERLAP) / count / GRID)
    # The outer quarter of a strip's overlap gets no weight, since its edge is its worst part.
    fade_in = ((torch.arange(OVERLAP) + 0.5) * 2 / OVERLAP - 0.5).clamp(0, 1)[:, None]
    cube = torch.empty(0)
    for start in range(0, rows - OVERLAP, stride):
        window = slice(start, start + stride + OVERLAP)
        camera = operator.rows(window)
        assert camera is not None
        strip = reconstruct(y[:, window], camera)
        if start:
            earlier = cube[..., start : start + OVERLAP, :]
            strip[..., :OVERLAP, :] = earlier.lerp(strip[..., :OVERLAP, :], fade_in)
        else:
            cube = strip.new_empty(*strip.shape[:-2], rows, columns)
        cube[..., window, :] = strip
    return cube
