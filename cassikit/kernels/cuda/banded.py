"""The banded systems along a frame's rows, as `L D Lᵀ`, with one system for each program.

Columns that are a stride apart form a system. A pixel reaches only its next `span` unknowns, so elimination
runs along the row with a square window of the matrix in registers. Unknown j lives in lane `j % period` of
the window. A wrapped row is held whole.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from cassikit.kernels import require
from cassikit.kernels.cuda import launch

#: The warps that hold a window of so many lanes.
WARPS = {32: 1, 64: 2, 128: 8}


class Factors(NamedTuple):
    """`columns[system, j]` is column j of L, in lanes, with `1 / D[j]` in place of its diagonal."""

    columns: Tensor
    stride: int
    period: int

    def solve(self, frame: Tensor) -> Tensor:
        """Replace a frame by `G⁻¹ frame`."""
        systems, size, lanes = self.columns.shape
        halfway, sizes = torch.empty_like(frame), (frame.shape[-1], self.stride, self.period, size)
        launch(_substitute, (systems,), self.columns, frame, halfway, *sizes, lanes, num_warps=1)
        return frame


def factorise(rows: Any, direction: Tensor, variances: Tensor, spectrum: Tensor) -> Factors:
    """Factorise `G = A K Aᵀ + noise` for one exposure of `layers.update`. Images are `(N, H, W, C)`."""
    (batch, height, width, rank), span, stride = direction.shape, len(rows.spread), rows.stride
    size = triton.cdiv(rows.length, stride)
    lanes = max(32, triton.next_power_of_2(size if rows.wrap else span))
    require(lanes in WARPS)
    period = size if rows.wrap else lanes
    # What each coefficient, and then a unit variance in every band, sends along the row. The table repeats,
    # so that each pixel reads it from its own offset.
    table = torch.cat([rows.spread.T, rows.taps.square().sum(1)[None]])
    table = F.pad(table, (0, -span % period)).unflatten(1, (-1, period)).sum(1)
    table = table.repeat(1, triton.cdiv(2 * lanes, period))[:, : 2 * lanes].contiguous()
    covariance = (table[:rank].T * spectrum) @ table[:rank]
    columns = direction.new_empty(batch * height * stride, size, lanes)
    planes = rows.mask.contiguous(), direction, variances, rows.floor.contiguous()
    sizes = width, rows.length, stride, period, size, size if rows.wrap else 0
    constants = rank, triton.next_power_of_2(rank), lanes
    launch(
        _factorise, (len(columns),), columns, *planes, table, covariance, *sizes, *constants,
        num_warps=WARPS[lanes],
    )  # fmt: skip
    return Factors(columns, stride, period)


@triton.jit(do_not_specialize=["width", "length", "stride", "period", "size", "lead"])
def _factorise(
    columns, masks, direction, variances, floor, table, covariance, width, length, stride, period, size, lead,
    RANK: tl.constexpr, RANKS: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    """Pixel q joins the window, and then unknown `q - lead` is eliminated."""
    system = tl.program_id(0).to(tl.int64)
    row, phase = system // stride, tl.program_id(0) % stride
    lanes, k = tl.arange(0, LANES), tl.arange(0, RANKS)[:, None]
    down, across = lanes[:, None], lanes[None, :]
    window, noise = tl.zeros((LANES, LANES), tl.float32), tl.zeros((1, LANES), tl.float32)
    for q in range(lead + tl.cdiv(length - phase, stride)):
        pixel, inside = row * width + phase + q * stride, phase + q * stride < width
        j, offset = q - lead, period - q % period
        least = tl.load(floor + row * length + phase + j * stride, j >= 0, 1)
        mask = tl.load(masks + pixel, inside, 0)
        smooth = mask * mask * tl.load(variances + 2 * pixel, inside, 0)
        rough = mask * mask * tl.load(variances + 2 * pixel + 1, inside, 0)
        own = tl.load(direction + pixel * RANK + k, k < tl.where(inside, RANK, 0), 0)
        spread = tl.load(table + offset + k * 2 * LANES + across, k < RANK, 0)
        trace = mask * tl.sum(spread * own, 0)
        window += smooth * tl.load(covariance + offset * (2 * LANES + 1) + down * 2 * LANES + across)
        window += trace[:, None] * trace[None, :]
        noise += rough * tl.load(table + offset + RANK * 2 * LANES + across)
        if j >= 0:
            lane = j % period
            column = tl.where(lanes < period, tl.sum(tl.where(down == lane, window, 0), 0), 0)
            pivot = least + tl.sum(tl.where(across == lane, column[None, :] + noise, 0))
            factors = column[None, :] * (1 / pivot)
            window = tl.where((down == lane) | (across == lane), 0, window - column[:, None] * factors)
            noise = tl.where(across == lane, 0, noise)
            factors = tl.where(across == lane, 1 / pivot, factors)
            tl.store(columns + (system * size + j) * LANES + across, factors)


@triton.jit(do_not_specialize=["length", "stride", "period", "size"])
def _substitute(columns, frame, halfway, length, stride, period, size, LANES: tl.constexpr):
    system = tl.program_id(0).to(tl.int64)
    phase, lanes = tl.program_id(0) % stride, tl.arange(0, LANES)
    start, count = system // stride * length + phase, tl.cdiv(length - phase, stride)
    columns += system * size * LANES
    pending = tl.zeros((LANES,), tl.float32)
    for j in range(count):
        column, own = tl.load(columns + j * LANES + lanes), lanes == j % period
        value = tl.load(frame + start + j * stride) + tl.sum(tl.where(own, pending, 0))
        pending = tl.where(own, 0, pending - column * value)
        tl.store(halfway + start + j * stride, value * tl.load(columns + j * LANES + j % period))
    tl.debug_barrier()
    known = tl.zeros((LANES,), tl.float32)
    for back in range(count):
        j = count - 1 - back
        column, own = tl.load(columns + j * LANES + lanes), lanes == j % period
        value = tl.load(halfway + start + j * stride) - tl.sum(tl.where(own, 0, column * known))
        known = tl.where(own, value, known)
        tl.store(frame + start + j * stride, value)
