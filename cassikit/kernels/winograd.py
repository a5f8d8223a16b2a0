"""3×3 convolution by Winograd's F(4×4, 3×3), with a quarter of the multiplications (Lavin and Gray, 2016).

A 6×6 tile of the input becomes 36 planes. Each plane takes one matrix product over the channels, and the
36 products become a 4×4 tile of the output. The rounding error is a few millionths of the result.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_weight

from cassikit.kernels import Kernel, check, require
from cassikit.kernels.launch import inlined, kernel, per_worker, to_image, to_pixels
from cassikit.kernels.matmul import PANEL, multiply, round_up, share
from cassikit.kernels.pointwise import Affine, epilogue, finish
from cassikit.kernels.simd import LANES, load, load_first, store

#: The tiles in one piece of work: enough to reuse the weights, few enough to stay in the cache.
TILES = 24
#: With fewer pixels, preparing the weights costs more than the kernel saves.
FEWEST_PIXELS = 1024
_G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_SPREAD_FILTER = torch.from_numpy(np.kron(_G, _G)).float()


class Convolution(Kernel):
    """`layers.convolve`, for inference."""

    def forward(
        self, image: Tensor, weight: Tensor, bias: Tensor | None, slope: float, add: Tensor | None
    ) -> Tensor:
        batch, channels, height, width = check(image, None, None, None, None)
        require(batch * height * width >= FEWEST_PIXELS)
        if weight.shape[2:] == (1, 1):
            return Affine().forward(image, weight.flatten(1), bias, slope, add)
        outputs = check(weight, None, channels, 3, 3)[0]
        out = image.new_empty(batch, height, width, outputs)
        ending = epilogue(out, bias, slope, add)
        panels = F.pad(weight.flatten(2), (0, 0, 0, 0, 0, -outputs % PANEL)).view(-1, PANEL, channels, 9)
        with torch.autocast("cpu", enabled=False):
            filters = _SPREAD_FILTER @ panels.permute(0, 3, 2, 1).flatten(2)
        # Planes are an odd number of vectors apart, so that they fall in different cache sets.
        planes = (per_worker(36, TILES * size + LANES) for size in (round_up(channels, LANES), PANEL))
        _convolve(per_worker(36 * LANES), *planes, to_pixels(image), filters, *ending, out)
        return to_image(out)


class Trainable(Convolution):
    """A 3×3 and its bias. The image's gradient is a convolution too, and torch gives the weights'."""

    def forward(self, image: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:  # type: ignore[override]
        require(weight.shape[2:] == (3, 3) and not torch.is_autocast_enabled("cpu"))
        return super().forward(image, weight, bias, 1, None)

    def backward(self, grad: Tensor, image: Tensor, weight: Tensor, _: Any) -> tuple[Tensor | None, ...]:
        grad, reverse = grad.contiguous(memory_format=torch.channels_last), weight.transpose(0, 1).flip(2, 3)
        return (
            super().forward(grad, reverse, None, 1, None) if self.needs[0] else None,
            conv2d_weight(image, weight.shape, grad, padding=1) if self.needs[1] else None,
            grad.sum((0, 2, 3)) if self.needs[2] else None,
        )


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
    d, e, f = load(source, at + 3 * stride), load(source, at + 4 * stride), load(source, at + 5 * stride)
    return a, b, c, d, e, f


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


@kernel
def _convolve(
    worker: int, scratch: Any, all_spread: Any, all_products: Any, pixels: Any, filters: Any, bias: Any,
    slope: Any, add: Any, out: Any,
) -> None:  # fmt: skip
    work, spread, products = scratch[worker], all_spread[worker], all_products[worker]
    height, width, channels = pixels.shape[1:]
    down, across, pitch = -(-height // 4), -(-width // 4), spread.shape[1] // TILES // LANES * LANES
    tiles = share(len(pixels) * down * across, worker, len(scratch))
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
                for start in range(panel * PANEL, min((panel + 1) * PANEL, out.shape[3]), LANES):
                    # A last vector overlaps the one before it, since masked stores are slow.
                    j = max(min(start, out.shape[3] - LANES), panel * PANEL)
                    _write_tile(products, t * PANEL + j % PANEL, work, bias, slope, add, out, n, top, left, j)
