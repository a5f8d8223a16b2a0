"""`TotalVariation` on the CPU: each update is one sweep down the rows, with the rows in between in cache."""

from typing import Any

import numpy as np
from torch import Tensor

import cassikit as ck
from cassikit.kernels.launch import empty, inlined, kernel, per_worker, routine
from cassikit.kernels.matmul import share

ROWS = 32


class Chambolle(ck.kernels.Kernel):
    def forward(
        self, cube: Tensor, dual: Tensor, strength: Tensor, iterations: int, coupled: bool, step: float
    ) -> tuple[Tensor, Tensor]:
        batch, bands, _, width = ck.kernels.check(cube, None, None, None, None)
        ck.kernels.check(dual, 2, *cube.shape)
        ck.kernels.check(strength, batch, 1, 1, 1)
        scratch = per_worker(2, bands, width + 1), per_worker(3, bands, width).zero_()
        cube, gains, out = cube.contiguous(), (step / strength).flatten(), empty(*cube.shape)
        for _ in range(iterations):
            old, dual = dual, empty(*dual.shape)
            _iterate(*scratch, cube, old, gains, np.float32(step), coupled, dual, out)
        return out, dual


@inlined
def _primal_row(cube: Any, down: Any, above: Any, right: Any, out: Any) -> None:
    out[0] = cube[0] - down[0] + above[0] - right[0]
    cube, down, above, here, out = cube[1:], down[1:], above[1:], right[1:], out[1:]
    for w in range(len(out)):
        out[w] = cube[w] - down[w] + above[w] - here[w] + right[w]


@routine
def _primal_rows(cube: Any, down: Any, right: Any, h: int, zeros: Any, out: Any) -> None:
    """Row `h` of every band, with its last value repeated so that the gradient there is 0."""
    width = cube.shape[2]
    for b in range(len(cube)):
        _primal_row(cube[b, h], down[b, h], down[b, h - 1] if h else zeros, right[b, h], out[b, :width])
        out[b, width] = out[b, width - 1]


@routine
def _shrinkage(here: Any, below: Any, gain: Any, coupled: bool, out: Any) -> None:
    """`1 / (1 + gain · |∇x|)` for each band or, if they are coupled, for all in `out[0]`."""
    bands, width = out.shape
    for b in range(bands):
        x, right, down, squares = here[b], here[b, 1:], below[b], out[0 if coupled else b]
        if b == 0 or not coupled:
            for w in range(width):
                squares[w] = 0
        for w in range(width):
            squares[w] += (down[w] - x[w]) ** 2 + (right[w] - x[w]) ** 2
    gain = gain / np.sqrt(np.float32(bands)) if coupled else gain
    for b in range(1 if coupled else bands):
        squares = out[b]
        for w in range(width):
            squares[w] = np.float32(1) / (np.float32(1) + gain * np.sqrt(squares[w]))


@inlined
def _ascend_row(dual: Any, x: Any, neighbour: Any, shrink: Any, step: Any, out: Any) -> None:
    for w in range(len(out)):
        out[w] = (dual[w] - step * (neighbour[w] - x[w])) * shrink[w]


@routine
def _strip(
    primal: Any, rows: Any, cube: Any, old: Any, gain: Any, step: Any, coupled: bool, new: Any, out: Any,
    n: int, top: int,
) -> None:  # fmt: skip
    bands, height, _ = cube.shape
    # The halo is the new dual of the row above, which another strip owns.
    shrink, halo, zeros = rows[0], rows[1], rows[2, 0]
    first = max(top - 1, 0)
    _primal_rows(cube, old[0, n], old[1, n], first, zeros, primal[first % 2])
    for h in range(first, min(top + ROWS, height)):
        here = below = primal[h % 2]
        if h + 1 < height:
            below = primal[(h + 1) % 2]
            _primal_rows(cube, old[0, n], old[1, n], h + 1, zeros, below)
        _shrinkage(here, below, gain, coupled, shrink)
        for b in range(bands):
            factor = shrink[0 if coupled else b]
            down = new[0, n, b, h] if h >= top else halo[b]
            _ascend_row(old[0, n, b, h], here[b], below[b], factor, step, down)
            if h >= top:
                _ascend_row(old[1, n, b, h], here[b], here[b, 1:], factor, step, new[1, n, b, h])
                above = new[0, n, b, h - 1] if h > top else (halo[b] if h else zeros)
                _primal_row(cube[b, h], down, above, new[1, n, b, h], out[b, h])


@kernel
def _iterate(
    worker: int, primals: Any, rows: Any, cube: Any, old: Any, gains: Any, step: Any, coupled: bool,
    new: Any, out: Any,
) -> None:  # fmt: skip
    strips = -(-cube.shape[2] // ROWS)
    for index in share(len(cube) * strips, worker, len(rows)):
        n, top = index // strips, index % strips * ROWS
        _strip(primals[worker], rows[worker], cube[n], old, gains[n], step, coupled, new, out[n], n, top)
