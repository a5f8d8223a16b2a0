"""1×1 convolutions, with their norm, bias, activation and residual.

Every result is `leaky_relu(convolution + bias, slope) + add`.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cassikit.kernels import Kernel, check, require
from cassikit.kernels.launch import empty, flat_pixels, inlined, kernel, per_worker, to_image, to_pixels
from cassikit.kernels.matmul import PANEL, multiply, panels, read_rows, round_up, share, write_rows
from cassikit.kernels.simd import (
    LANES,
    first_of,
    if_less,
    load,
    load_first,
    load_one,
    splat,
    store,
    store_first,
)
from cassikit.kernels.tiles import normalise

#: The pixels in one piece of work.
BLOCK = 192


class Affine(Kernel):
    """`layers.affine`, for inference."""

    def forward(self, image: Tensor, matrix: Tensor, *rest: Any) -> Tensor:
        return _affine(image, matrix[None], *rest)


class Pointwise(Kernel):
    """`layers.pointwise`, with one matrix or one for each image."""

    residual = 2

    def forward(self, image: Tensor, matrices: Tensor, add: Tensor | None) -> Tensor:
        return _affine(image, matrices, add=add)

    def backward(self, grad: Tensor, image: Tensor, matrices: Tensor, _: None) -> tuple[Tensor | None, ...]:
        grad = grad.contiguous(memory_format=torch.channels_last)
        return (
            _affine(grad, matrices.mT) if self.needs[0] else None,
            Gram().forward(grad, image).sum_to_size(matrices.shape) if self.needs[1] else None,
        )


class Gram(Kernel):
    """`layers.gram`, which is also a 1×1's gradient in its matrix."""

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        batch, channels, height, width = check(a, None, None, None, None)
        outputs = check(b, batch, None, height, width)[1]
        sums = per_worker(batch, channels, round_up(outputs)).zero_()
        scratch = per_worker(2, max(BLOCK, channels) * round_up(outputs))
        _gram(scratch, flat_pixels(a), flat_pixels(b), channels, outputs, sums.flatten(2))
        return sums.sum(0)[..., :outputs]

    def backward(self, grad: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        return _affine(b, grad), _affine(a, grad.mT)


class Moments(Kernel):
    """The sums behind `layers.cosines`, in one pass."""

    def forward(self, pair: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        batch, channels, height, width = check(pair, None, None, None, None)
        check(weights, batch, 1, height, width)
        half = channels // 2
        require(channels == 2 * half)
        pitch = round_up(half + round_up(half), LANES)
        sums, squares = per_worker(batch, half, round_up(half)).zero_(), per_worker(batch, pitch).zero_()
        scratch = per_worker(2, max(BLOCK, half) * pitch)
        _moments(scratch, flat_pixels(pair), flat_pixels(weights), half, sums.flatten(2), squares)
        return sums.sum(0)[..., :half], squares.sum(0)[:, :channels]

    def backward(self, of_products: Tensor, of_squares: Tensor, pair: Tensor, weights: Tensor) -> Any:
        corner = F.pad(of_products, (of_products.shape[1], 0, 0, of_products.shape[1]))
        unweighted = to_pixels(_affine(pair, corner + corner.mT + torch.diag_embed(2 * of_squares)))
        of_weights = (unweighted * to_pixels(pair)).sum(3)[:, None] / 2
        return to_image(unweighted * to_pixels(weights)), of_weights


def _affine(
    image: Tensor, matrices: Tensor, bias: Tensor | None = None, slope: float = 1, add: Tensor | None = None,
    norm: bool = False, factor: int = 1,
) -> Tensor:  # fmt: skip
    batch, channels, height, width = check(image, None, None, None, None)
    rows = check(matrices, (1, batch), None, channels)[1]
    require(factor > 0 and rows % factor**2 == 0)
    out = empty(batch, height * factor, width * factor, rows // factor**2)
    matrices = panels(matrices.mT)
    count, _, pitch = matrices.shape
    scratch = per_worker(3, (BLOCK + 1) * max(round_up(channels), pitch))
    bias, slope, add = epilogue(out, bias, slope, add)
    parts = flat_pixels(image).view(count, -1), add.view(count, len(add) // count), out.chunk(count)
    for matrix, pixels, added, target in zip(matrices, *parts, strict=True):
        columns = matrix.view(channels, -1, PANEL).transpose(0, 1).flatten(1)
        _multiply(scratch, pixels, channels, columns, bias, slope, added, bool(norm), factor, target)
    return to_image(out)


def epilogue(
    out: Tensor, bias: Tensor | None, slope: float, add: Tensor | None
) -> tuple[Tensor, Any, Tensor]:
    """The bias, slope and residual as kernels take them."""
    check(bias, out.shape[3])
    check(add, *to_image(out).shape)
    return panels(out.new_zeros(out.shape[3]) if bias is None else bias), np.float32(slope), flat_pixels(add)


@inlined
def load_some(array: Any, at: int, count: int) -> Any:
    """A vector whose first `count` lanes matter. Masked access is avoided, being slow outside the cache."""
    return load(array, at) if at + LANES <= array.size else load_first(array, at, count)


@inlined
def store_some(array: Any, at: int, value: Any, count: int) -> None:
    if count >= LANES:
        store(array, at, value)
    else:
        store_first(array, at, value, count)


@inlined
def finish(value: Any, slope: Any, add: Any, out: Any, at: int, count: int) -> None:
    value = if_less(value, 0, value * slope, value)
    store_some(out, at, value + load_some(add, at, count) if len(add) else value, count)


@kernel
def _multiply(
    worker: int, scratches: Any, pixels: Any, channels: int, matrix: Any, bias: Any, slope: Any, add: Any,
    norm: bool, factor: int, out: Any,
) -> None:  # fmt: skip
    scratch = scratches[worker]
    width, outputs, pitch, products = out.shape[2] // factor, out.shape[3], len(matrix) * PANEL, scratch[0]
    for block in share(-(-len(pixels) // channels // BLOCK), worker, len(scratches)):
        first = block * BLOCK
        count, rows, row = min(BLOCK, len(pixels) // channels - first), pixels[first * channels :], channels
        if norm:
            rows, row = scratch[1], -(-channels // LANES) * LANES
            read_rows(pixels, first * channels, channels, count, rows, 0, row)
            normalise(rows, count, row, channels, scratch[2])
        for panel, columns in enumerate(matrix):
            multiply(
                rows, row, 1, columns, PANEL, products[panel * PANEL :], pitch, count, PANEL, channels, False
            )
        for part in range(factor * factor):
            h, w = divmod(first, width)
            at = ((h * factor + part // factor) * width * factor + w * factor + part % factor) * outputs
            for p in range(count):
                # Masked stores are slow, so a vector may run on into pixels that are yet to be written.
                room = outputs * (count - p if factor == 1 else 1)
                for j in range(0, outputs, LANES):
                    value = load(products, p * pitch + part * outputs + j) + load(bias, j)
                    finish(value, slope, add, out, at + j, room - j)
                at, w = at + factor * outputs, w + 1
                if w == width:
                    at, w = at + (factor - 1) * width * factor * outputs, 0


@kernel
def _gram(worker: int, scratch: Any, a: Any, b: Any, channels: int, outputs: int, sums: Any) -> None:
    batch, pitch = sums.shape[1], sums.shape[2] // channels
    count = len(a) // channels // batch
    blocks = -(-count // BLOCK)
    rows, part = scratch[worker, 0], scratch[worker, 1]
    for piece in share(batch * blocks, worker, len(scratch)):
        n, first = piece // blocks, piece % blocks * BLOCK
        size, start = min(BLOCK, count - first), n * count + first
        read_rows(b, start * outputs, outputs, size, rows, 0, pitch)
        # Summing block by block keeps the rounding error small over millions of pixels.
        multiply(a[start * channels :], 1, channels, rows, pitch, part, pitch, channels, pitch, size, False)
        write_rows(part, 0, pitch, channels, sums[worker, n], sums[worker, n], 0, pitch)


@kernel
def _moments(
    worker: int, scratch: Any, pixels: Any, weights: Any, half: int, sums: Any, squares: Any
) -> None:
    (batch, pitch), wide = squares.shape[1:], sums.shape[2] // half
    count, rows, part = len(weights) // batch, scratch[worker, 0], scratch[worker, 1]
    blocks = -(-count // BLOCK)
    for piece in share(batch * blocks, worker, len(scratch)):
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
