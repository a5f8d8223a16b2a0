"""The masked shear and its adjoint, each in one pass over the cube.

Each row of the frame is held in a line two periods long, so that no band has to wrap.
"""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from cassikit.kernels.launch import empty, inlined, kernel
from cassikit.kernels.matmul import share
from cassikit.kernels.simd import LANES, load, load_first, store, store_first


def shear_sum(cube: Tensor, masks: Tensor, offsets: Tensor, taps: Tensor, period: int, length: int) -> Tensor:
    frame = cube.new_empty(_batch(cube, masks), cube.shape[2], length)
    _sum(cube, masks, offsets % period, taps, period, _lines(cube, period), frame)
    return frame


def shear_spread(frame: Tensor, masks: Tensor, offsets: Tensor, taps: Tensor, period: int) -> Tensor:
    cube = empty(_batch(frame, masks), len(offsets), *masks.shape[2:])
    _spread(frame, masks, offsets % period, taps, period, _lines(frame, period), cube)
    return cube


def _batch(images: Tensor, masks: Tensor) -> int:
    return np.broadcast_shapes((len(images),), (len(masks),))[0]


def _lines(like: Tensor, period: int) -> Tensor:
    return like.new_zeros(torch.get_num_threads(), 2 * period + 4 * LANES)


@inlined
def _row(images: Any, n: int, b: int, h: int) -> int:
    """Where a row starts, in images that broadcast over the batch and the bands."""
    batch, bands, height, width = images.shape
    return (((n if batch > 1 else 0) * bands + (b if bands > 1 else 0)) * height + h) * width


@kernel
def _sum(cube: Any, masks: Any, offsets: Any, taps: Any, period: int, lines: Any, frame: Any) -> None:
    batch, height, length = frame.shape
    rest = cube.shape[3] % LANES
    whole = cube.shape[3] - rest
    for worker in prange(len(lines)):
        line = lines[worker]
        for index in share(batch * height, worker, len(lines)):
            n, h = index // height, index % height
            for b in range(len(offsets)):
                values, mask = _row(cube, n, b, h), _row(masks, n, b, h)
                for t in range(len(taps)):
                    at, tap = offsets[b] + t, taps[t, b]
                    for w in range(0, whole, LANES):
                        store(
                            line,
                            at + w,
                            load(line, at + w) + tap * load(masks, mask + w) * load(cube, values + w),
                        )
                    if rest:
                        last = load_first(masks, mask + whole, rest) * load_first(cube, values + whole, rest)
                        store(line, at + whole, load(line, at + whole) + tap * last)
            for w in range(0, length, LANES):
                store_first(frame, index * length + w, load(line, w) + load(line, period + w), length - w)
            for w in range(len(line)):
                line[w] = 0


@kernel
def _spread(frame: Any, masks: Any, offsets: Any, taps: Any, period: int, lines: Any, cube: Any) -> None:
    batch, bands, height, width = cube.shape
    length, rest = frame.shape[2], width % LANES
    whole = width - rest
    for worker in prange(len(lines)):
        line = lines[worker]
        for index in share(batch * height, worker, len(lines)):
            n, h = index // height, index % height
            for w in range(0, length, LANES):
                value = load_first(frame, (index if len(frame) > 1 else h) * length + w, length - w)
                store_first(line, w, value, length - w)
                store_first(line, period + w, value, length - w)
            for b in range(bands):
                target, mask, at = _row(cube, n, b, h), _row(masks, n, b, h), offsets[b]
                near, far = taps[0, b], taps[1, b] if len(taps) > 1 else np.float32(0)
                for w in range(0, whole, LANES):
                    seen = near * load(line, at + w) + far * load(line, at + w + 1)
                    store(cube, target + w, load(masks, mask + w) * seen)
                if rest:
                    seen = near * load(line, at + whole) + far * load(line, at + whole + 1)
                    store_first(cube, target + whole, load_first(masks, mask + whole, rest) * seen, rest)
