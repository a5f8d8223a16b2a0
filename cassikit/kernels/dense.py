"""1×1 convolutions for inference, with their norm, bias, activation and residual.

Images are `(N, H, W, C)`. Every result is `leaky_relu(convolution + bias, slope) + add`.
"""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from cassikit.kernels.launch import inlined, kernel
from cassikit.kernels.matmul import BLOCK, PANEL, multiply, panels, read_rows, round_up, share
from cassikit.kernels.passes import normalise
from cassikit.kernels.simd import LANES, if_less, load, load_first, store, store_first


def check_channels(pixels: Tensor, channels: int) -> None:
    """The kernels check no bounds themselves."""
    if pixels.shape[3] != channels:
        raise ValueError(f"This layer takes {channels} channels, not {pixels.shape[3]}.")


def ending(out: Tensor, bias: Tensor | None, slope: float, add: Tensor | None) -> tuple[Tensor, Any, Tensor]:
    """The bias, slope and residual as kernels take them."""
    bias = panels(out.new_zeros(out.shape[3]) if bias is None else bias)
    return bias, np.float32(slope), out.new_empty(0) if add is None else add.expand_as(out).reshape(-1)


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


def affine(
    pixels: Tensor,
    matrix: Tensor,
    bias: Tensor | None,
    slope: float,
    add: Tensor | None,
    norm: bool,
    factor: int,
) -> Tensor:
    """`layers.affine`, with its matrix transposed."""
    check_channels(pixels, len(matrix))
    batch, height, width, channels = pixels.shape
    out = pixels.new_empty(batch, height * factor, width * factor, matrix.shape[1] // factor**2)
    matrix = panels(matrix)
    pitch, matrix = matrix.shape[1], matrix.reshape(channels, -1, PANEL).transpose(0, 1)
    scratch = pixels.new_empty(torch.get_num_threads(), 3, (BLOCK + 1) * max(round_up(channels), pitch))
    _affine(pixels.reshape(-1), channels, matrix, *ending(out, bias, slope, add), norm, factor, scratch, out)
    return out


@inlined
def _affine_blocks(
    blocks: Any, pixels: Any, channels: int, matrix: Any, bias: Any, slope: Any, add: Any, norm: bool,
    factor: int, scratch: Any, out: Any,
) -> None:  # fmt: skip
    width, outputs, pitch, products = out.shape[2] // factor, out.shape[3], len(matrix) * PANEL, scratch[0]
    for block in blocks:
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
                for j in range(0, outputs, LANES):
                    value = load(products, p * pitch + part * outputs + j) + load(bias, j)
                    finish(value, slope, add, out, at + j, outputs - j)
                at, w = at + factor * outputs, w + 1
                if w == width:
                    at, w = at + (factor - 1) * width * factor * outputs, 0


@kernel
def _affine(
    pixels: Any, channels: int, matrix: Any, bias: Any, slope: Any, add: Any, norm: bool, factor: int,
    scratch: Any, out: Any,
) -> None:  # fmt: skip
    for worker in prange(len(scratch)):
        blocks = share(-(-len(pixels) // channels // BLOCK), worker, len(scratch))
        _affine_blocks(blocks, pixels, channels, matrix, bias, slope, add, norm, factor, scratch[worker], out)
