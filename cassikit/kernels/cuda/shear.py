"""The masked shear and its adjoint, each in one pass over the cube."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from cassikit.kernels import require
from cassikit.kernels.adjoints import SpreadKernel, SumKernel
from cassikit.kernels.cuda import check, launch

PIXELS = 256
SIZES = ["bands", "height", "width", "period", "length", "mask_batch", "mask_band", "batch", "band"]


class Sum(SumKernel):
    def forward(self, shear: Any, cube: Tensor, masks: Tensor) -> Tensor:
        height = check(cube, None, (1, len(shear.offsets)), None, shear.width)[2]
        frame = cube.new_empty(max(len(cube), len(masks)), height, shear.length)
        grid = triton.cdiv(height * shear.length, PIXELS), len(frame)
        launch(_sum, grid, frame, *_camera(len(cube), height, masks, shear), *_planes(cube))
        return frame


class Spread(SpreadKernel):
    def forward(self, shear: Any, frame: Tensor, masks: Tensor) -> Tensor:
        batch, height, _ = check(frame, None, None, shear.length)
        cube = frame.new_empty(max(batch, len(masks)), len(shear.offsets), height, shear.width)
        grid = triton.cdiv(height * shear.width, PIXELS), len(cube)
        launch(_spread, grid, cube, *_camera(batch, height, masks, shear), *_planes(frame[:, None]))
        return cube


def _camera(batch: int, height: int, masks: Tensor, shear: Any) -> tuple[Any, ...]:
    (bands,) = check(shear.offsets, None, dtype=torch.int64)
    check(masks, None if batch == 1 else (1, batch), (1, bands), height, shear.width)
    check(shear.taps, (1, 2), bands)
    require(not shear.taps.requires_grad and max(shear.width, shear.length) <= shear.period)
    sizes = bands, height, shear.width, shear.period, shear.length
    return (
        shear.offsets.contiguous(),
        shear.taps.contiguous(),
        len(shear.taps),
        PIXELS,
        *sizes,
        *_planes(masks),
    )


def _planes(images: Tensor) -> tuple[Tensor, int, int]:
    """Images, and their strides over the batch and the bands, which are 0 where they broadcast."""
    require(images.numel() < 2**31)
    batch, bands, height, width = images.shape
    plane = height * width
    return images.contiguous(), bands * plane if batch > 1 else 0, plane if bands > 1 else 0


@triton.jit(do_not_specialize=SIZES)
def _sum(
    frame, offsets, taps, TAPS: tl.constexpr, PIXELS: tl.constexpr, bands, height, width, period, length,
    masks, mask_batch, mask_band, cube, batch, band,
):  # fmt: skip
    pixels, n = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS), tl.program_id(1)
    rows, columns, total = pixels // length, pixels % length, tl.zeros((PIXELS,), tl.float32)
    for b in range(bands):
        for t in tl.static_range(TAPS):
            sources = columns - (tl.load(offsets + b).to(tl.int32) + t) % period
            sources = tl.where(sources < 0, sources + period, sources)
            at, inside = rows * width + sources, (rows < height) & (sources < width)
            mask = tl.load(masks + n * mask_batch + b * mask_band + at, inside, 0)
            value = tl.load(cube + n * batch + b * band + at, inside, 0)
            total += tl.load(taps + t * bands + b) * mask * value
    tl.store(frame + n.to(tl.int64) * height * length + pixels, total, rows < height)


@triton.jit(do_not_specialize=SIZES)
def _spread(
    cube, offsets, taps, TAPS: tl.constexpr, PIXELS: tl.constexpr, bands, height, width, period, length,
    masks, mask_batch, mask_band, frame, batch, band,
):  # fmt: skip
    pixels, n = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS), tl.program_id(1)
    rows, columns = pixels // width, pixels % width
    for b in range(bands):
        seen = tl.zeros((PIXELS,), tl.float32)
        for t in tl.static_range(TAPS):
            targets = columns + (tl.load(offsets + b).to(tl.int32) + t) % period
            targets = tl.where(targets >= period, targets - period, targets)
            value = tl.load(
                frame + n * batch + rows * length + targets, (rows < height) & (targets < length), 0
            )
            seen += tl.load(taps + t * bands + b) * value
        mask = tl.load(masks + n * mask_batch + b * mask_band + pixels, rows < height, 0)
        tl.store(cube + (n.to(tl.int64) * bands + b) * height * width + pixels, mask * seen, rows < height)
