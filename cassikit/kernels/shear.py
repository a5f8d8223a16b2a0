"""The masked shear and its adjoint, each in one pass over the cube.

Each row of the frame is held in a line two periods long, so that no band has to wrap.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from cassikit.kernels import check, require
from cassikit.kernels.adjoints import SpreadKernel, SumKernel
from cassikit.kernels.launch import empty, inlined, kernel, per_worker
from cassikit.kernels.matmul import share
from cassikit.kernels.simd import LANES, load, load_first, store, store_first


class Sum(SumKernel):
    def forward(self, shear: Any, cube: Tensor, masks: Tensor) -> Tensor:
        height = check(cube, None, (1, len(shear.offsets)), None, shear.width)[2]
        camera = _camera(len(cube), height, masks, shear)
        _sum(*camera, cube, frame := cube.new_empty(max(len(cube), len(masks)), height, shear.length))
        return frame


class Spread(SpreadKernel):
    def forward(self, shear: Any, frame: Tensor, masks: Tensor) -> Tensor:
        batch, height, _ = check(frame, None, None, shear.length)
        camera = _camera(batch, height, masks, shear)
        cube = empty(max(batch, len(masks)), len(shear.offsets), height, shear.width)
        _spread(*camera, frame, cube)
        return cube


def _camera(batch: int, height: int, masks: Tensor, shear: Any) -> tuple[Any, ...]:
    """A line for each worker, and the camera."""
    (bands,) = check(shear.offsets, None, dtype=torch.int64)
    check(masks, None if batch == 1 else (1, batch), (1, bands), height, shear.width)
    check(shear.taps, (1, 2), bands)
    require(not shear.taps.requires_grad and max(shear.width, shear.length) <= shear.period)
    lines = per_worker(2 * shear.period + 4 * LANES).zero_()
    return lines, masks, shear.offsets % shear.period, shear.taps, shear.period


@inlined
def _row(images: Any, n: int, b: int, h: int) -> int:
    """Where a row starts, in images that broadcast over the batch and the bands."""
    batch, bands, height, width = images.shape
    return (((n if batch > 1 else 0) * bands + (b if bands > 1 else 0)) * height + h) * width


@kernel
def _sum(
    worker: int, lines: Any, masks: Any, offsets: Any, taps: Any, period: int, cube: Any, frame: Any
) -> None:
    batch, height, length = frame.shape
    rest = cube.shape[3] % LANES
    whole = cube.shape[3] - rest
    line = lines[worker]
    for index in share(batch * height, worker, len(lines)):
        n, h = index // height, index % height
        for b in range(len(offsets)):
            values, mask = _row(cube, n, b, h), _row(masks, n, b, h)
            for t in range(len(taps)):
                at, tap = offsets[b] + t, taps[t, b]
                for w in range(0, whole, LANES):
                    value = tap * load(masks, mask + w) * load(cube, values + w)
                    store(line, at + w, load(line, at + w) + value)
                if rest:
                    last = load_first(masks, mask + whole, rest) * load_first(cube, values + whole, rest)
                    store(line, at + whole, load(line, at + whole) + tap * last)
        for w in range(0, length, LANES):
            store_first(frame, index * length + w, load(line, w) + load(line, period + w), length - w)
        for w in range(len(line)):
            line[w] = 0


@kernel
def _spread(
    worker: int, lines: Any, masks: Any, offsets: Any, taps: Any, period: int, frame: Any, cube: Any
) -> None:
    batch, bands, height, width = cube.shape
    length, rest = frame.shape[2], width % LANES
    whole = width - rest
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
