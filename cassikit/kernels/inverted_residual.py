"""An inverted residual block for inference: a 1×1, a depthwise convolution and a 1×1, row by row.

Unlike `separable` it keeps nothing for a backward pass, so it needs no bordered tiles: a ring holds the last
few rows of the wide middle. It works on runs of eight pixels and one vector of channels, which stay in
registers from each product to its activation.
"""

from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from cassikit.kernels import Kernel, check, require
from cassikit.kernels.launch import inlined, kernel, per_worker, to_image, to_pixels
from cassikit.kernels.matmul import share
from cassikit.kernels.pointwise import finish, load_some
from cassikit.kernels.simd import LANES, first_of, load, load_one, splat, store, total
from cassikit.kernels.tiles import EPSILON, gelu

RUN = 8


class InvertedResidual(Kernel):
    """`add + project(middle(expand(image)))`, after `std_norm` if `norm`. A matrix's last column is its bias.

    The middle is GELU, depthwise, GELU. If `gated`, `expand` gives gates and then values, and the middle is
    `depthwise(gates) · values`. A subclass compiles its own `run`, since constants let the taps unroll.
    """

    size, gated = 3, False

    @staticmethod
    @kernel
    def run(worker: int, *arrays: Any) -> None:
        run_rows(3, False, worker, *arrays)

    def forward(
        self, image: Tensor, expand: Tensor, taps: Tensor, project: Tensor, add: Tensor, norm: bool
    ) -> Tensor:
        batch, channels, height, width = check(image, None, None, None, None)
        require(width >= RUN)
        hidden = check(taps, None, 1, self.size, self.size)[0]
        check(expand, 2 * hidden if self.gated else hidden, channels + 1)
        outputs = check(project, None, hidden + 1)[0]
        check(add, batch, outputs, height, width)
        out = image.new_empty(batch, height, width, outputs)
        expand = _vectors(expand.unflatten(0, (-1, hidden))).flatten(0, 1)
        rings = per_worker(self.size, len(expand), (width + self.size) * LANES).zero_()
        scratch = per_worker(2, max(width, RUN * len(expand) * LANES)).fill_(1)
        weights = expand, _vectors(taps.flatten(1)), _vectors(project)
        self.run(scratch, rings, to_pixels(image), *weights, to_pixels(add), norm, out)
        return to_image(out)


def _vectors(matrix: Tensor) -> Tensor:
    """`(..., outputs, inputs)` as `(..., vectors, inputs, LANES)`."""
    return F.pad(matrix, (0, 0, 0, -matrix.shape[-2] % LANES)).unflatten(-2, (-1, LANES)).mT


@inlined
def _product(source: Any, start: int, pitch: int, columns: Any) -> Any:
    """A run of pixels times one vector of a matrix's columns, without the bias."""
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = splat(0)
    for k in range(len(columns) - 1):
        weight, at = load(columns, k * LANES), start + k
        s0, s1 = s0 + weight * load_one(source, at), s1 + weight * load_one(source, at + pitch)
        s2 += weight * load_one(source, at + 2 * pitch)
        s3 += weight * load_one(source, at + 3 * pitch)
        s4 += weight * load_one(source, at + 4 * pitch)
        s5 += weight * load_one(source, at + 5 * pitch)
        s6 += weight * load_one(source, at + 6 * pitch)
        s7 += weight * load_one(source, at + 7 * pitch)
    return s0, s1, s2, s3, s4, s5, s6, s7


@inlined
def _scales(pixels: Any, start: int, scales: Any) -> None:
    """What `std_norm` multiplies each pixel of a row by."""
    width, channels = pixels.shape[2:]
    part = np.float32(1 / channels)
    for w in range(width):
        sums = squares = splat(0)
        for j in range(0, channels, LANES):
            sums += first_of(channels - j, load_some(pixels, start + w * channels + j, channels - j), 0)
        mean = total(sums) * part
        for j in range(0, channels, LANES):
            centred = first_of(
                channels - j, load_some(pixels, start + w * channels + j, channels - j) - mean, 0
            )
            squares += centred * centred
        scales[w] = total(squares)
    for w in range(width):
        scales[w] = np.float32(1) / np.sqrt(scales[w] * part + EPSILON)


@inlined
def _expand_row(pixels: Any, start: int, expand: Any, scales: Any, line: Any, size: int, gated: bool) -> None:
    width, channels = pixels.shape[2:]
    for run in range(0, width, RUN):
        left = min(run, width - RUN)
        for group in range(len(expand)):
            bias = load(expand[group], channels * LANES)
            for x, product in enumerate(_product(pixels, start + left * channels, channels, expand[group])):
                value = product * load_one(scales, left + x) + bias
                store(line[group], (left + x + size // 2) * LANES, value if gated else gelu(value)[0])


@inlined
def _filter(ring: Any, h: int, height: int, at: int, taps: Any, size: int) -> Any:
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = splat(0)
    for y in range(max(0, size // 2 - h), min(size, height + size // 2 - h)):
        line = ring[np.uint64(h + y - size // 2) % np.uint64(size)]
        a, b = load(line, at), load(line, at + LANES)
        c, d = load(line, at + 2 * LANES), load(line, at + 3 * LANES)
        e, f, g = load(line, at + 4 * LANES), load(line, at + 5 * LANES), load(line, at + 6 * LANES)
        for x in range(size):
            tap, last = load(taps, (y * size + x) * LANES), load(line, at + (x + 7) * LANES)
            s0, s1, s2, s3 = s0 + tap * a, s1 + tap * b, s2 + tap * c, s3 + tap * d
            s4, s5, s6, s7 = s4 + tap * e, s5 + tap * f, s6 + tap * g, s7 + tap * last
            a, b, c, d, e, f, g = b, c, d, e, f, g, last
    return s0, s1, s2, s3, s4, s5, s6, s7


@inlined
def _finish_row(
    ring: Any, row: int, taps: Any, project: Any, add: Any, middle: Any, out: Any, size: int, gated: bool,
) -> None:  # fmt: skip
    height, width, outputs = out.shape[1:]
    h, pitch, plane = row % height, len(taps) * LANES, ring.shape[2]
    for run in range(0, width, RUN):
        left = min(run, width - RUN)
        for group in range(len(taps)):
            values = (h % size * ring.shape[1] + len(taps) + group) * plane + (left + size // 2) * LANES
            for x, value in enumerate(
                _filter(ring, h, height, group * plane + left * LANES, taps[group], size)
            ):
                value = value * load(ring, values + x * LANES) if gated else gelu(value)[0]
                store(middle, x * pitch + group * LANES, value)
        for group in range(len(project)):
            bias, j = load(project[group], (project.shape[1] - 1) * LANES), group * LANES
            for x, value in enumerate(_product(middle, 0, pitch, project[group])):
                finish(value + bias, 1, add, out, (row * width + left + x) * outputs + j, outputs - j)


@inlined
def run_rows(
    size: int, gated: bool, worker: int, scratches: Any, rings: Any, pixels: Any, expand: Any, taps: Any,
    project: Any, add: Any, norm: bool, out: Any,
) -> None:  # fmt: skip
    """One worker's share of the rows."""
    rows, ring, scratch = share(len(out) * out.shape[1], worker, len(rings)), rings[worker], scratches[worker]
    height, width, channels = pixels.shape[1:]
    for row in rows:
        h = row % height
        first = max(h - size // 2, 0) if row == rows.start or h == 0 else h + size // 2
        for ahead in range(first, min(h + size // 2 + 1, height)):
            start = (row - h + ahead) * width * channels
            if norm:
                _scales(pixels, start, scratch[0])
            _expand_row(pixels, start, expand, scratch[0], ring[ahead % size], size, gated)
        _finish_row(ring, row, taps, project, add, scratch[1], out, size, gated)
