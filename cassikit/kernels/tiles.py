"""The passes that `separable` makes over one tile, and their derivatives.

A tile is a flat array of pixels, each `pitch` floats from the last, in rows of `row` pixels.
"""

from typing import Any

import numpy as np

from cassikit.kernels.launch import inlined, routine
from cassikit.kernels.simd import LANES, first_of, if_less, load, magnitude, splat, store, total

EPSILON = np.float32(1e-5)
# Abramowitz and Stegun 7.1.28, erfc(x) = (1 + a₁x + … + a₆x⁶)⁻¹⁶ to 3e-7, here with x scaled by 1/√2.
A1, A2, A3, A4, A5, A6 = (
    a / 2 ** (power / 2)
    for power, a in enumerate(
        (0.0705230784, 0.0422820123, 0.0092705272, 0.0001520143, 0.0002765672, 0.0000430638), 1
    )
)


@inlined
def gelu(x: Any) -> tuple[Any, Any]:
    """GELU and its slope."""
    t = magnitude(x)
    t = if_less(t, 12, t, 12)
    inverse = 1 / (1 + t * (A1 + t * (A2 + t * (A3 + t * (A4 + t * (A5 + t * A6))))))
    tail = inverse * inverse
    tail *= tail
    tail *= tail
    tail *= 0.5 * tail
    below = if_less(x, 0, tail, 1 - tail)
    rise = 16 * A1 + t * (32 * A2 + t * (48 * A3 + t * (64 * A4 + t * (80 * A5 + t * (96 * A6)))))
    return x * below, below + x * (rise * tail * inverse)


@inlined
def clear(tile: Any, start: int, stop: int) -> None:
    for at in range(start, stop, LANES):
        store(tile, at, splat(0))


@routine
def normalise(tile: Any, count: int, pitch: int, channels: int, scales: Any) -> None:
    """Divide each pixel by its channels' standard deviation, and keep the factors."""
    share = np.float32(1 / channels)
    for p in range(count):
        sums = splat(0)
        for j in range(0, channels, LANES):
            sums += load(tile, p * pitch + j)
        mean, squares = total(sums) * share, splat(0)
        for j in range(0, channels, LANES):
            centred = first_of(channels - j, load(tile, p * pitch + j) - mean, 0)
            squares += centred * centred
        scales[p] = total(squares) * share
    for p in range(count):
        scales[p] = np.float32(1) / np.sqrt(scales[p] + EPSILON)
    for p in range(count):
        for j in range(0, channels, LANES):
            store(tile, p * pitch + j, load(tile, p * pitch + j) * scales[p])


@routine
def normalise_backward(
    normalised: Any, grad: Any, count: int, pitch: int, channels: int, scales: Any
) -> None:
    share = np.float32(1 / channels)
    for p in range(count):
        sums = products = splat(0)
        for j in range(0, channels, LANES):
            x = first_of(channels - j, load(normalised, p * pitch + j), 0)
            sums, products = sums + x, products + x * load(grad, p * pitch + j)
        mean, pull = total(sums) * share, total(products) * share
        for at in range(p * pitch, p * pitch + channels, LANES):
            store(grad, at, (load(grad, at) - (load(normalised, at) - mean) * pull) * scales[p])


@routine
def activate(source: Any, target: Any, count: int, pitch: int, active: int, gate: bool) -> None:
    """GELU on the first `active` channels or, as a gate, on the first half, times the second."""
    half = pitch // 2
    for p in range(count):
        for j in range(0, half if gate else pitch, LANES):
            x = load(source, p * pitch + j)
            if gate:
                x = gelu(x)[0] * load(source, p * pitch + half + j)
            elif j < active:
                x = first_of(active - j, gelu(x)[0], x)
            store(target, p * pitch + j, x)


@routine
def activate_backward(source: Any, grad: Any, count: int, pitch: int, active: int, gate: bool) -> None:
    """Replace the input of `activate` by its gradient."""
    half = pitch // 2
    for p in range(count):
        for j in range(0, half if gate else pitch, LANES):
            at = p * pitch + j
            g = load(grad, at)
            if gate:
                value, slope = gelu(load(source, at))
                g, other = g * slope * load(source, at + half), g * value
                store(source, at + half, other)
            elif j < active:
                g = first_of(active - j, g * gelu(load(source, at))[1], g)
            store(source, at, g)


@routine
def depthwise(source: Any, target: Any, count: int, pitch: int, row: int, taps: Any) -> None:
    """3×3, with each result at its window's top left corner, so that `target` may be `source`."""
    down = row * pitch
    for first in range(0, count, row):
        for j in range(0, pitch, LANES):
            t0, t1, t2 = _three(taps, j, pitch)
            t3, t4, t5 = _three(taps, 3 * pitch + j, pitch)
            t6, t7, t8 = _three(taps, 6 * pitch + j, pitch)
            a0, a1, a2 = _three(source, first * pitch + j, down)
            b0, b1, b2 = _three(source, (first + 1) * pitch + j, down)
            for p in range(first, min(first + row, count)):
                c0, c1, c2 = _three(source, (p + 2) * pitch + j, down)
                upper = a0 * t0 + b0 * t1 + c0 * t2 + a1 * t3 + b1 * t4
                store(target, p * pitch + j, upper + (c1 * t5 + a2 * t6 + b2 * t7 + c2 * t8))
                a0, a1, a2, b0, b1, b2 = b0, b1, b2, c0, c1, c2


@routine
def depthwise_taps_backward(source: Any, grad: Any, count: int, pitch: int, row: int, sums: Any) -> None:
    """Add the gradient of `depthwise` in its taps to `sums`."""
    down = row * pitch
    for first in range(0, count, row):
        for j in range(0, pitch, LANES):
            t0 = t1 = t2 = t3 = t4 = t5 = t6 = t7 = t8 = splat(0)
            a0, a1, a2 = _three(source, first * pitch + j, down)
            b0, b1, b2 = _three(source, (first + 1) * pitch + j, down)
            for p in range(first, min(first + row, count)):
                c0, c1, c2 = _three(source, (p + 2) * pitch + j, down)
                g = load(grad, p * pitch + j)
                t0, t1, t2 = t0 + g * a0, t1 + g * b0, t2 + g * c0
                t3, t4, t5 = t3 + g * a1, t4 + g * b1, t5 + g * c1
                t6, t7, t8 = t6 + g * a2, t7 + g * b2, t8 + g * c2
                a0, a1, a2, b0, b1, b2 = b0, b1, b2, c0, c1, c2
            for tap, value in enumerate((t0, t1, t2, t3, t4, t5, t6, t7, t8)):
                store(sums, tap * pitch + j, load(sums, tap * pitch + j) + value)


@inlined
def _three(array: Any, at: int, stride: int) -> tuple[Any, Any, Any]:
    return load(array, at), load(array, at + stride), load(array, at + 2 * stride)
