"""`layers.update` for a single disperser, and its backward pass. Images are `(N, H, W, C)` here.

`spread[i, k]` is what coefficient k sends i strides along the row.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from cassikit.kernels import Kernel, require
from cassikit.kernels.cuda import check, launch
from cassikit.kernels.cuda.banded import factorise

PIXELS = 64
SIZES = ["count", "width", "length", "stride", "span"]
#: Factors of up to this many lanes are kept for the backward pass. Wider ones would take too much memory.
KEPT_LANES = 32


class Update(Kernel):
    """`KalmanUpdate.__call__`."""

    def forward(
        self, images: Tensor, direction: Tensor, variances: Tensor, spectrum: Tensor, whole: Any
    ) -> tuple[Tensor, Tensor]:
        rows = whole.exposures[0]
        (batch, _, height, width), rank = check(rows.mask, None, 1, None, None), rows.spread.shape[-1]
        check(rows.spread, len(rows.taps), rank)
        check(spectrum, rank)
        for part, channels in ((images, rank), (direction, rank), (variances, 2)):
            check(part, batch, channels, height, width)
        for part in (rows.frame, rows.floor):
            check(part, batch, height, rows.length)
        require(rank <= 32 and batch * height * rows.length * rank < 2**31)
        self.prior = _pixels(direction), _pixels(variances), spectrum.contiguous()
        factors = factorise(rows, *self.prior)
        self.factors = factors if factors.columns.shape[2] <= KEPT_LANES else None
        self.dual = factors.solve(_measure(rows, _pixels(images)).neg_().add_(rows.frame))
        step, self.score = torch.empty_like(self.prior[0]), torch.empty_like(self.prior[0])
        _each_pixel(_step, rows, width, step, self.score, self.dual, *self.prior)
        return _images(step), _images(self.score)

    def backward(self, of_step: Tensor, of_score: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
        rows, of_step, width = arguments[-1].exposures[0], _pixels(of_step), of_step.shape[3]
        of_images, of_direction, of_variances = map(torch.empty_like, (of_step, *self.prior[:2]))
        _each_pixel(_pull, rows, width, of_images, of_step, _pixels(of_score), *self.prior)
        line = (self.factors or factorise(rows, *self.prior)).solve(_measure(rows, of_images))
        of_spectrum = of_step.new_empty(triton.cdiv(rows.mask.numel(), PIXELS), of_step.shape[3])
        given = line, self.dual, self.score, of_step, rows.taps.square().sum(1), *self.prior
        _each_pixel(_gradients, rows, width, of_images, of_direction, of_variances, of_spectrum, *given)
        return *map(_images, (of_images, of_direction, of_variances)), of_spectrum.sum(0)


def _pixels(images: Tensor) -> Tensor:
    return images.permute(0, 2, 3, 1).contiguous()


def _images(pixels: Tensor) -> Tensor:
    return pixels.permute(0, 3, 1, 2)


def _measure(rows: Any, images: Tensor) -> Tensor:
    frame = images.new_empty(rows.frame.shape)
    _each_pixel(_frame, rows, rows.length, frame, images)
    return frame


def _each_pixel(kernel: Any, rows: Any, columns: int, *tensors: Tensor) -> None:
    """Run a kernel over the pixels of the scene or of the frame, whichever has so many columns."""
    (batch, _, height, width), (span, rank) = rows.mask.shape, rows.spread.shape
    count, camera = batch * height * columns, (rows.mask.contiguous(), rows.spread.contiguous())
    sizes = count, width, rows.length, rows.stride, span, rank, triton.next_power_of_2(rank), PIXELS
    launch(kernel, (triton.cdiv(count, PIXELS),), *tensors, *camera, *sizes, num_warps=4)


@triton.jit
def _place(count, RANK: tl.constexpr, RANKS: tl.constexpr, PIXELS: tl.constexpr):
    """A program's pixels as a column and the coefficients as a row, then their addresses and which exist."""
    pixels, k = (tl.program_id(0) * PIXELS + tl.arange(0, PIXELS))[:, None], tl.arange(0, RANKS)[None, :]
    return pixels, k, pixels * RANK + k, (pixels < count) & (k < RANK)


@triton.jit
def _along(column, length):
    """A column that is under two lengths, wrapped."""
    return tl.where(column >= length, column - length, column)


@triton.jit
def _adjoint(frame, masks, spread, pixels, k, count, width, length, stride, span, RANK: tl.constexpr):
    start, column = pixels // width * length, pixels % width
    total = tl.zeros((pixels.shape[0], k.shape[1]), tl.float32)
    for i in range(span):
        value = tl.load(frame + start + _along(column + i * stride % length, length), pixels < count, 0)
        total += value * tl.load(spread + i * RANK + k, k < RANK, 0)
    return total * tl.load(masks + pixels, pixels < count, 0)


@triton.jit
def _prior(values, direction, variances, spectrum, pixels, k, count, RANK: tl.constexpr):
    """K times the values."""
    own = tl.load(direction + pixels * RANK + k, (pixels < count) & (k < RANK), 0)
    smooth = tl.load(variances + 2 * pixels, pixels < count, 0) * tl.load(spectrum + k, k < RANK, 0)
    return own * tl.sum(own * values, 1)[:, None] + smooth * values


@triton.jit(do_not_specialize=SIZES)
def _frame(
    frame, images, masks, spread, count, width, length, stride, span,
    RANK: tl.constexpr, RANKS: tl.constexpr, PIXELS: tl.constexpr,
):  # fmt: skip
    """A times the images."""
    pixels, k, _, exists = _place(count, RANK, RANKS, PIXELS)
    start, column, total = pixels // length * width, pixels % length, tl.zeros((PIXELS, RANKS), tl.float32)
    for i in range(span):
        source = _along(column + length - i * stride % length, length)
        mask = tl.load(masks + start + source, (pixels < count) & (source < width), 0)
        values = tl.load(images + (start + source) * RANK + k, exists & (source < width), 0)
        total += mask * values * tl.load(spread + i * RANK + k, k < RANK, 0)
    tl.store(frame + pixels, tl.sum(total, 1)[:, None], pixels < count)


@triton.jit(do_not_specialize=SIZES)
def _step(
    step, score, dual, direction, variances, spectrum, masks, spread, count, width, length, stride, span,
    RANK: tl.constexpr, RANKS: tl.constexpr, PIXELS: tl.constexpr,
):  # fmt: skip
    pixels, k, at, exists = _place(count, RANK, RANKS, PIXELS)
    found = _adjoint(dual, masks, spread, pixels, k, count, width, length, stride, span, RANK)
    tl.store(score + at, found, exists)
    tl.store(step + at, _prior(found, direction, variances, spectrum, pixels, k, count, RANK), exists)


@triton.jit(do_not_specialize=SIZES)
def _pull(
    out, of_step, of_score, direction, variances, spectrum, masks, spread, count, width, length, stride, span,
    RANK: tl.constexpr, RANKS: tl.constexpr, PIXELS: tl.constexpr,
):  # fmt: skip
    """Minus the score's whole gradient, which includes the step's."""
    pixels, k, at, exists = _place(count, RANK, RANKS, PIXELS)
    through = _prior(tl.load(of_step + at, exists, 0), direction, variances, spectrum, pixels, k, count, RANK)
    tl.store(out + at, -tl.load(of_score + at, exists, 0) - through, exists)


@triton.jit(do_not_specialize=SIZES)
def _gradients(
    of_images, of_direction, of_variances, of_spectrum, line, dual, score, of_step, white,
    direction, variances, spectrum, masks, spread, count, width, length, stride, span,
    RANK: tl.constexpr, RANKS: tl.constexpr, PIXELS: tl.constexpr,
):  # fmt: skip
    """K's own gradient is `(of_step + of_images) scoreᵀ`."""
    pixels, k, at, exists = _place(count, RANK, RANKS, PIXELS)
    found = _adjoint(line, masks, spread, pixels, k, count, width, length, stride, span, RANK)
    tl.store(of_images + at, found, exists)
    pull, scores = tl.load(of_step + at, exists, 0) + found, tl.load(score + at, exists, 0)
    own, products = tl.load(direction + at, exists, 0), pull * scores
    both = pull * tl.sum(own * scores, 1)[:, None] + scores * tl.sum(own * pull, 1)[:, None]
    tl.store(of_direction + at, both, exists)
    of_smooth = tl.sum(products * tl.load(spectrum + k, k < RANK, 0), 1)[:, None]
    tl.store(of_variances + 2 * pixels, of_smooth, pixels < count)
    weighted = products * tl.load(variances + 2 * pixels, pixels < count, 0)
    tl.store(of_spectrum + tl.program_id(0) * RANK + k, tl.sum(weighted, 0)[None, :], k < RANK)

    start, column, of_rough = pixels // width * length, pixels % width, tl.zeros((PIXELS, 1), tl.float32)
    for i in range(span):
        target = start + _along(column + i * stride % length, length)
        product = tl.load(line + target, pixels < count, 0) * tl.load(dual + target, pixels < count, 0)
        of_rough += tl.load(white + i) * product
    mask = tl.load(masks + pixels, pixels < count, 0)
    tl.store(of_variances + 2 * pixels + 1, of_rough * mask * mask, pixels < count)
