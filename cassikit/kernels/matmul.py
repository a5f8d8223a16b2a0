"""Matrix products with many rows and few columns, which general libraries run at half the peak rate."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from cassikit.kernels.launch import empty, inlined, kernel, routine
from cassikit.kernels.simd import LANES, first_of, load, load_first, load_one, splat, store, store_first

#: `multiply` takes columns in panels of this many.
PANEL = 2 * LANES
# The pixels in one piece of work.
BLOCK = 192


def round_up(count: int, multiple: int = PANEL) -> int:
    return -(-count // multiple) * multiple


def panels(matrix: Tensor) -> Tensor:
    """A contiguous copy, with zero columns added to fill the last panel."""
    return F.pad(matrix.detach(), (0, -matrix.shape[-1] % PANEL)).contiguous()


@routine
def multiply(
    a: Any,
    a_row: int,
    a_column: int,
    b: Any,
    b_row: int,
    c: Any,
    c_row: int,
    m: int,
    n: int,
    k: int,
    add: bool,
) -> None:
    """`c = a @ b`, or `c += a @ b`, for m×k and k×n matrices in flat arrays with these strides.

    n is a multiple of `PANEL`. Six rows of one panel stay in registers. Rows past the end repeat the last.
    """
    for j in range(0, n, PANEL):
        for i in range(0, m, 6):
            i1, i2, i3 = min(i + 1, m - 1), min(i + 2, m - 1), min(i + 3, m - 1)
            i4, i5 = min(i + 4, m - 1), min(i + 5, m - 1)
            c0, c1, c2 = i * c_row + j, i1 * c_row + j, i2 * c_row + j
            c3, c4, c5 = i3 * c_row + j, i4 * c_row + j, i5 * c_row + j
            l0 = l1 = l2 = l3 = l4 = l5 = r0 = r1 = r2 = r3 = r4 = r5 = splat(0)
            if add:
                l0, l1, l2, l3, l4, l5 = (
                    load(c, c0),
                    load(c, c1),
                    load(c, c2),
                    load(c, c3),
                    load(c, c4),
                    load(c, c5),
                )
                r0, r1, r2 = load(c, c0 + LANES), load(c, c1 + LANES), load(c, c2 + LANES)
                r3, r4, r5 = load(c, c3 + LANES), load(c, c4 + LANES), load(c, c5 + LANES)
            for p in range(k):
                left, right, at = load(b, p * b_row + j), load(b, p * b_row + j + LANES), p * a_column
                x = load_one(a, i * a_row + at)
                l0, r0 = l0 + x * left, r0 + x * right
                x = load_one(a, i1 * a_row + at)
                l1, r1 = l1 + x * left, r1 + x * right
                x = load_one(a, i2 * a_row + at)
                l2, r2 = l2 + x * left, r2 + x * right
                x = load_one(a, i3 * a_row + at)
                l3, r3 = l3 + x * left, r3 + x * right
                x = load_one(a, i4 * a_row + at)
                l4, r4 = l4 + x * left, r4 + x * right
                x = load_one(a, i5 * a_row + at)
                l5, r5 = l5 + x * left, r5 + x * right
            _put(c, c0, l0, r0)
            _put(c, c1, l1, r1)
            _put(c, c2, l2, r2)
            _put(c, c3, l3, r3)
            _put(c, c4, l4, r4)
            _put(c, c5, l5, r5)


@inlined
def _put(c: Any, at: int, left: Any, right: Any) -> None:
    store(c, at, left)
    store(c, at + LANES, right)


@inlined
def read_rows(source: Any, start: int, channels: int, count: int, rows: Any, at: int, pitch: int) -> None:
    """Copy `count` packed pixels into rows of `pitch` floats, filling them out with zeros."""
    # Masked access is slow outside the cache, so it is kept for the end of the array.
    inside = start + count * channels + pitch <= len(source)
    for p in range(count):
        for j in range(0, pitch, LANES):
            place = start + p * channels + j
            value = load(source, place) if inside else load_first(source, place, channels - j)
            store(rows, at + p * pitch + j, first_of(channels - j, value, 0))


@inlined
def write_rows(
    rows: Any, at: int, pitch: int, count: int, add: Any, target: Any, start: int, channels: int
) -> None:
    """The inverse of `read_rows`, which overwrites `rows`. Unless `add` is empty, it is added."""
    for p in range(count if channels < pitch else 0):
        for j in range(0, channels, LANES):
            store(rows, at + p * channels + j, load(rows, at + p * pitch + j))
    rest = count * channels % LANES
    whole = count * channels - rest
    for j in range(0, whole, LANES):
        value = load(rows, at + j)
        store(target, start + j, value + load(add, start + j) if len(add) else value)
    last = load_first(rows, at + whole, rest) + load_first(add, start + whole, rest if len(add) else 0)
    store_first(target, start + whole, last, rest)


def pointwise(pixels: Tensor, matrices: Tensor, add: Tensor | None) -> Tensor:
    """`pixels @ matrices + add`, for `(N, P, C)` and `(N or 1, C, O)`."""
    out = empty(*pixels.shape[:2], matrices.shape[2])
    matrices = panels(matrices).flatten(1)
    scratch = pixels.new_empty(torch.get_num_threads(), BLOCK * round_up(out.shape[2]))
    add = pixels.new_empty(0) if add is None else add.reshape(-1)
    _pointwise(pixels.reshape(-1), matrices, add, *pixels.shape, out.shape[2], scratch, out.view(-1))
    return out


def gram(a: Tensor, b: Tensor) -> Tensor:
    """`aᵀ @ b`, for `(N, P, C)` and `(N, P, O)`."""
    threads, pitch = torch.get_num_threads(), round_up(b.shape[2])
    sums = a.new_zeros(threads, len(a), a.shape[2], pitch)
    scratch = a.new_empty(threads, 2, max(BLOCK, a.shape[2]) * pitch)
    _gram(a.reshape(-1), b.reshape(-1), *a.shape, b.shape[2], scratch, sums.flatten(2))
    return sums.sum(0)[..., : b.shape[2]]


def paired_gram(pixels: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """`qᵀ diag(weights) k`, and each channel's weighted sum of squares, for `(N, P, 2C)` pixels `[q, k]`."""
    threads, half = torch.get_num_threads(), pixels.shape[2] // 2
    pitch = round_up(half + round_up(half), LANES)
    sums = pixels.new_zeros(threads, len(pixels), half, round_up(half))
    squares = pixels.new_zeros(threads, len(pixels), pitch)
    scratch = pixels.new_empty(threads, 2, max(BLOCK, half) * pitch)
    _paired_gram(
        pixels.reshape(-1), weights.reshape(-1), *pixels.shape[:2], half, scratch, sums.flatten(2), squares
    )
    return sums.sum(0)[..., :half], squares.sum(0)[:, : 2 * half]


@kernel
def _paired_gram(
    pixels: Any, weights: Any, batch: int, count: int, half: int, scratch: Any, sums: Any, squares: Any
) -> None:
    workers, pitch, wide, blocks = len(scratch), squares.shape[2], sums.shape[2] // half, -(-count // BLOCK)
    for worker in prange(workers):
        rows, part = scratch[worker, 0], scratch[worker, 1]
        for piece in share(batch * blocks, worker, workers):
            n, first = piece // blocks, piece % blocks * BLOCK
            size, start = min(BLOCK, count - first), n * count + first
            read_rows(pixels, start * 2 * half, 2 * half, size, rows, 0, pitch)
            for j in range(0, pitch, LANES):
                energy = splat(0)
                for p in range(size):
                    value = load(rows, p * pitch + j)
                    weighted = value * load_one(weights, start + p)
                    energy += weighted * value
                    store(rows, p * pitch + j, first_of(half - j, weighted, value))
                store(squares[worker, n], j, load(squares[worker, n], j) + energy)
            multiply(rows, 1, pitch, rows[half:], pitch, part, wide, half, wide, size, False)
            write_rows(part, 0, wide, half, sums[worker, n], sums[worker, n], 0, wide)


@kernel
def _pointwise(
    pixels: Any,
    matrices: Any,
    add: Any,
    batch: int,
    count: int,
    channels: int,
    outputs: int,
    scratch: Any,
    out: Any,
) -> None:
    workers, pitch, blocks = len(scratch), matrices.shape[1] // channels, -(-count // BLOCK)
    for worker in prange(workers):
        rows = scratch[worker]
        for piece in share(batch * blocks, worker, workers):
            n, first = piece // blocks, piece % blocks * BLOCK
            size, start = min(BLOCK, count - first), n * count + first
            matrix = matrices[n % len(matrices)]
            multiply(
                pixels[start * channels :],
                channels,
                1,
                matrix,
                pitch,
                rows,
                pitch,
                size,
                pitch,
                channels,
                False,
            )
            write_rows(rows, 0, pitch, size, add, out, start * outputs, outputs)


@kernel
def _gram(
    a: Any, b: Any, batch: int, count: int, channels: int, outputs: int, scratch: Any, sums: Any
) -> None:
    workers, pitch, blocks = len(scratch), sums.shape[2] // channels, -(-count // BLOCK)
    for worker in prange(workers):
        rows, part = scratch[worker, 0], scratch[worker, 1]
        for piece in share(batch * blocks, worker, workers):
            n, first = piece // blocks, piece % blocks * BLOCK
            size, start = min(BLOCK, count - first), n * count + first
            read_rows(b, start * outputs, outputs, size, rows, 0, pitch)
            # Summing block by block keeps the rounding error small over millions of pixels.
            multiply(
                a[start * channels :], 1, channels, rows, pitch, part, pitch, channels, pitch, size, False
            )
            write_rows(part, 0, pitch, channels, sums[worker, n], sums[worker, n], 0, pitch)


@inlined
def share(pieces: int, worker: int, workers: int) -> range:
    """One worker's run of the pieces."""
    return range(pieces * np.int64(worker) // workers, pieces * (np.int64(worker) + 1) // workers)
