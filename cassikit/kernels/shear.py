"""The masked shear and its adjoint, each in one pass over the cube."""

from typing import Any

import numpy as np
from numba import prange
from torch import Tensor

from cassikit.kernels.launch import kernel


def shear_sum(cube: Tensor, masks: Tensor, offsets: Tensor, taps: Tensor, period: int, length: int) -> Tensor:
    batch = _batch(cube, masks)
    frame = cube.new_empty(batch, cube.shape[2], length)
    _sum(cube, masks, offsets % period, taps, period, frame)
    return frame


def shear_spread(frame: Tensor, masks: Tensor, offsets: Tensor, taps: Tensor, period: int) -> Tensor:
    batch = _batch(frame, masks)
    cube = frame.new_empty(batch, len(offsets), *masks.shape[2:])
    _spread(frame, masks, offsets % period, taps, period, cube)
    return cube


def _batch(images: Tensor, masks: Tensor) -> int:
    return np.broadcast_shapes((len(images),), (len(masks),))[0]


@kernel
def _sum(cube: Any, masks: Any, offsets: Any, taps: Any, period: int, frame: Any) -> None:
    batch, height, length = frame.shape
    width = cube.shape[3]
    for index in prange(batch * height):
        n, h = divmod(np.int64(index), height)
        # Two periods long, so that no band has to wrap; they are folded at the end.
        line = np.empty(2 * period + 1, np.float32)
        for w in range(len(line)):
            line[w] = 0
        for b in range(len(offsets)):
            values = cube[n % cube.shape[0], b % cube.shape[1], h]
            mask = masks[n % masks.shape[0], b % masks.shape[1], h]
            for t in range(len(taps)):
                target, tap = line[offsets[b] + t :], taps[t, b]
                for w in range(width):
                    target[w] += tap * mask[w] * values[w]
        row, wrapped = frame[n, h], line[period:]
        for w in range(length):
            row[w] = line[w] + wrapped[w]


@kernel
def _spread(frame: Any, masks: Any, offsets: Any, taps: Any, period: int, cube: Any) -> None:
    batch, bands, height, width = cube.shape
    for index in prange(batch * height):
        n, h = divmod(np.int64(index), height)
        line = np.empty(2 * period + 1, np.float32)
        for w in range(len(line)):
            line[w] = 0
        row, wrapped = frame[n % frame.shape[0], h], line[period:]
        for w in range(len(row)):
            line[w] = wrapped[w] = row[w]
        for b in range(bands):
            mask, target = masks[n % masks.shape[0], b % masks.shape[1], h], cube[n, b, h]
            near, far = line[offsets[b] :], line[offsets[b] + 1 :]
            near_tap, far_tap = taps[0, b], taps[1, b] if len(taps) > 1 else np.float32(0)
            for w in range(width):
                target[w] = mask[w] * (near_tap * near[w] + far_tap * far[w])
