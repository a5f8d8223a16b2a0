"""Symmetric banded systems, one in each lane of a vector.

Arrays here hold vectors, and are indexed in vectors. Entry `(j, j + d)` of a matrix is at `j · span + d`.
A wrapped line has `size` unknowns, but runs on to `length`, and position j stands for `j % size`.
"""

from typing import Any

from cassikit.kernels.launch import inlined, routine
from cassikit.kernels.simd import LANES, load, store
from cassikit.kernels.tiles import clear


@inlined
def get(vectors: Any, index: int) -> Any:
    return load(vectors, index * LANES)


@inlined
def put(vectors: Any, index: int, value: Any) -> None:
    store(vectors, index * LANES, value)


@inlined
def add(vectors: Any, index: int, value: Any) -> None:
    put(vectors, index, get(vectors, index) + value)


@routine
def wrap_matrix(band: Any, span: int, length: int, size: int, wrapped: Any) -> None:
    """Sum a band into a matrix whose span is its `size`."""
    clear(wrapped, 0, size * size * LANES)
    for j in range(length):
        row = column = j % size
        for d in range(min(span, length - j)):
            twice = 2 if d and row == column else 1
            add(wrapped, min(row, column) * size + abs(row - column), twice * get(band, j * span + d))
            column = column + 1 if column + 1 < size else 0


@routine
def solve(band: Any, span: int, length: int, size: int, line: Any) -> None:
    """Replace a line by the solution, by Gaussian elimination. This spends the matrix."""
    for j in range(size, length):
        add(line, j % size, get(line, j))
    for j in range(size):
        pivot, reach = j * span, min(span, size - j)
        inverse = 1 / get(band, pivot)
        for i in range(1, reach):
            factor, row = get(band, pivot + i) * inverse, pivot + i * span - i
            for d in range(i, reach):
                put(band, row + d, get(band, row + d) - factor * get(band, pivot + d))
            put(line, j + i, get(line, j + i) - factor * get(line, j))
    for j in range(size - 1, -1, -1):
        value = get(line, j)
        for d in range(min(span, size - j) - 1, 0, -1):
            value -= get(band, j * span + d) * get(line, j + d)
        put(line, j, value / get(band, j * span))
    for j in range(size, length):
        put(line, j, get(line, j % size))
