"""3×3 convolution by Winograd's F(4×4, 3×3), with a quarter of the multiplications (Lavin and Gray, 2016).

A 6×6 tile of the input becomes 36 planes. Each plane takes one matrix product over the channels, and the
36 products become a 4×4 tile of the output. The rounding error is a few millionths of the result.
"""

from typing import Any

import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from cassikit.kernels.dense import check_channels, ending, finish
from cassikit.kernels.launch import inlined, kernel
from cassikit.kernels.matmul import PANEL, multiply, round_up, share
from cassikit.kernels.simd import LANES, load, load_first, store

#: The tiles in one piece of work: enough to reuse the weights, few enough to stay in the cache.
TILES = 24
_G = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]).double() / 24
_SPREAD_FILTER = torch.kron(_G, _G).float()


def convolve(pixels: Tensor, weight: Tensor, bias: Tensor | None, slope: float, add: Tensor | None) -> Tensor:
    """`leaky_relu(conv(pixels) + bias, slope) + add`, for `(N, H, W, C)` and `(O, C, 3, 3)`."""
    outputs, channels = weight.shape[:2]
    check_channels(pixels, channels)
    panels = F.pad(weight.flatten(2), (0, 0, 0, 0, 0, -outputs % PANEL)).view(-1, PANEL, channels, 9)
    with torch.autocast("cpu", enabled=False):
        filters = _SPREAD_FILTER @ panels.permute(0, 3, 2, 1).flatten(2)
    out = pixels.new_empty(*pixels.shape[:3], outputs)
    # Planes are an odd number of vectors apart, so that they fall in different cache sets.
    threads, pitch = torch.get_num_threads(), round_up(channels, LANES)
    spread, products = (pixels.new_empty(threads, 36, TILES * size + LANES) for size in (pitch, PANEL))
    buffers = spread, products, pixels.new_empty(threads, 36 * LANES)
    _convolve(pixels, filters, *ending(out, bias, slope, add), *buffers, out)
    return out


@inlined
def _spread(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, target: Any, at: int, stride: int) -> None:
    even, odd, near, far = e - 4 * c, d - 4 * b, e - c, d - b
    store(target, at, 4 * a - 5 * c + e)
    store(target, at + stride, even + odd)
    store(target, at + 2 * stride, even - odd)
    store(target, at + 3 * stride, near + 2 * far)
    store(target, at + 4 * stride, near - 2 * far)
    store(target, at + 5 * stride, 4 * b - 5 * d + f)


@inlined
def _six(source: Any, at: int, stride: int) -> Any:
    a, b, c = load(source, at), load(source, at + stride), load(source, at + 2 * stride)
    return (
        a,
        b,
        c,
        load(source, at + 3 * stride),
        load(source, at + 4 * stride),
        load(source, at + 5 * stride),
    )


@inlined
def _collect(source: Any, at: int, stride: int) -> Any:
    a, b, c, d, e, f = _six(source, at, stride)
    near, near_odd, far, far_odd = b + c, b - c, d + e, d - e
    return a + near + far, near_odd + 2 * far_odd, near + 4 * far, near_odd + 8 * far_odd + f


@inlined
def _read_tile(pixels: Any, n: int, top: int, left: int, work: Any, spread: Any, at: int) -> None:
    height, width, channels = pixels.shape[1:]
    plane = spread.shape[1]
    for j in range(0, channels, LANES):
        for y in range(6):
            h = top + y - 1
            count = channels - j if 0 <= h < height else 0
            start = ((n * height + h) * width + left) * channels + j
            if count and 0 < left < width - 4 and start + 4 * channels + LANES <= pixels.size:
                a, b, c, d, e, f = _six(pixels, start - channels, channels)  # Spare lanes go unused.
            else:
                a = load_first(pixels, start - channels, count if left else 0)
                b = load_first(pixels, start, count)
                c = load_first(pixels, start + channels, count if left + 1 < width else 0)
                d = load_first(pixels, start + 2 * channels, count if left + 2 < width else 0)
                e = load_first(pixels, start + 3 * channels, count if left + 3 < width else 0)
                f = load_first(pixels, start + 4 * channels, count if left + 4 < width else 0)
            _spread(a, b, c, d, e, f, work, 6 * y * LANES, LANES)
        for x in range(6):
            a, b, c, d, e, f = _six(work, x * LANES, 6 * LANES)
            _spread(a, b, c, d, e, f, spread, x * plane + at + j, 6 * plane)


@inlined
def _write_tile(
    products: Any, at: int, work: Any, bias: Any, slope: Any, add: Any, out: Any, n: int, top: int,
    left: int, j: int,
) -> None:  # fmt: skip
    height, width, outputs = out.shape[1:]
    plane, offset = products.shape[1], load(bias, j)
    for x in range(6):
        for y, value in enumerate(_collect(products, x * plane + at, 6 * plane)):
            store(work, (6 * y + x) * LANES, value)
    for y in range(min(4, height - top)):
        start = ((n * height + top + y) * width + left) * outputs + j
        for x, value in enumerate(_collect(work, 6 * y * LANES, LANES)):
            finish(
                value + offset, slope, add, out, start + x * outputs, outputs - j if left + x < width else 0
            )


@inlined
def _corner(tile: int, down: int, across: int) -> tuple[int, int, int]:
    return tile // across // down, tile // across % down * 4, tile % across * 4


@inlined
def _convolve_tiles(
    tiles: Any, pixels: Any, filters: Any, bias: Any, slope: Any, add: Any, spread: Any, products: Any,
    work: Any, out: Any,
) -> None:  # fmt: skip
    height, width, channels = pixels.shape[1:]
    down, across, pitch = -(-height // 4), -(-width // 4), spread.shape[1] // TILES // LANES * LANES
    for first in range(tiles.start, tiles.stop, TILES):
        count = min(TILES, tiles.stop - first)
        for t in range(count):
            n, top, left = _corner(first + t, down, across)
            _read_tile(pixels, n, top, left, work, spread, t * pitch)
        for panel in range(len(filters)):
            for plane in range(36):
                weights, target = filters[panel, plane], products[plane]
                multiply(
                    spread[plane], pitch, 1, weights, PANEL, target, PANEL, count, PANEL, channels, False
                )
            for t in range(count):
                n, top, left = _corner(first + t, down, across)
                for j in range(panel * PANEL, min((panel + 1) * PANEL, out.shape[3]), LANES):
                    _write_tile(products, t * PANEL + j % PANEL, work, bias, slope, add, out, n, top, left, j)


@kernel
def _convolve(
    pixels: Any, filters: Any, bias: Any, slope: Any, add: Any, spread: Any, products: Any, work: Any,
    out: Any,
) -> None:  # fmt: skip
    tiles = len(pixels) * -(-pixels.shape[1] // 4) * -(-pixels.shape[2] // 4)
    for worker in prange(len(work)):
        mine = share(tiles, worker, len(work))
        _convolve_tiles(
            mine, pixels, filters, bias, slope, add, spread[worker], products[worker], work[worker], out
        )
