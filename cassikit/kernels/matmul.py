"""Matrix products with many rows and few columns, which general libraries run at half the peak rate."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from cassikit.kernels.launch import inlined, routine
from cassikit.kernels.simd import LANES, first_of, load, load_first, load_one, splat, store, store_first

#: `multiply` takes columns in panels of this many.
PANEL = 2 * LANES


def round_up(count: int, multiple: int = PANEL) -> int:
    return -(-count // multiple) * multiple


def panels(matrix: Tensor) -> Tensor:
    """A contiguous copy, with zero columns added to fill the last panel."""
    return F.pad(matrix.detach(), (0, -matrix.shape[-1] % PANEL)).contiguous()


@routine
def multiply(
    a: Any, a_row: int, a_column: int, b: Any, b_row: int, c: Any, c_row: int, m: int, n: int, k: int,
    add: bool,
) -> None:  # fmt: skip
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
                l0, l1, l2 = load(c, c0), load(c, c1), load(c, c2)
                l3, l4, l5 = load(c, c3), load(c, c4), load(c, c5)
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


@inlined
def share(pieces: int, worker: int, workers: int) -> range:
    """One worker's run of the pieces."""
    return range(pieces * worker // workers, pieces * (worker + 1) // workers)
