"""`layers.update` for a single disperser, and its backward pass, with one row of the frame in each lane.

Where every shift is a multiple of some stride, columns that far apart form a system of their own. A task is
one such phase of one vector of rows.

Light leaves a pixel along some paths, each through one mask and so many strides along the row. With one mask
there is a path for each stride, and with a mask for each band, one for each band and stride that it reaches.
`spread[i, k]` is what coefficient k sends along path i.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from cassikit.kernels import Kernel, check, require
from cassikit.kernels.banded import add, get, put, solve, wrap_matrix
from cassikit.kernels.launch import empty, inlined, kernel, per_worker, routine, to_image, to_pixels
from cassikit.kernels.matmul import share
from cassikit.kernels.simd import LANES, first_of, interleave, load_first, splat, store_first, total
from cassikit.kernels.tiles import clear

# The slots of a worker's memory. numba would compile a routine again for each of Python's own integers.
MASK, DIRECTION, VARIANCES, FLOOR, LINE, TRACE, PASSED, IMAGES, SCORE, STEP, DUAL, BLOCK = np.arange(
    12, dtype=np.int64
)
#: The columns of the table of paths: the strides, the mask, and the first path with as many strides.
STRIDES, THROUGH, FIRST = range(3)
ROUNDS = LANES.bit_length() - 1


class Update(Kernel):
    """`KalmanUpdate.__call__`. The frame and its noise floor cover all the columns that light reaches."""

    def forward(
        self, images: Tensor, direction: Tensor, variances: Tensor, spectrum: Tensor, whole: Any
    ) -> tuple[Tensor, Tensor]:
        update = whole.exposures[0]
        return self.run(images, direction, variances, spectrum, update, update.frame, update.floor)

    def run(
        self, images: Tensor, direction: Tensor, variances: Tensor, spectrum: Tensor, update: Any,
        frame: Tensor, floor: Tensor,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        bands, rank = check(update.basis, update.taps.shape[1], None)
        batch, _, height, width = check(update.mask, None, (1, bands), None, None)
        check(update.spread, len(update.taps), rank)
        check(spectrum, rank)
        for part, channels in ((images, rank), (direction, rank), (variances, 2)):
            check(part, batch, channels, height, width)
        for part in (frame, floor):
            check(part, batch, height, update.length)
        planes = map(_rows, (update.mask, direction, variances, floor[:, None]))
        paths, spread, white = _paths(update)
        covariance = (spread * spectrum) @ spread.T  # Of the smooth part of the prior.
        self.system = *planes, paths, spread, spectrum, covariance, white, update.stride, bool(update.wrap)
        rows, frame = _rows(images), _rows(frame[:, None])
        step, self.score, self.dual = empty(*rows.shape), empty(*rows.shape), torch.zeros_like(frame)
        _update(*_memory(update), *self.system, frame, rows, step, self.score, self.dual)
        return _images(step, len(images)), _images(self.score, len(images))

    def backward(self, of_step: Tensor, of_score: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
        (rows, width, rank), update = self.score.shape, arguments[-1].exposures[0]
        planes = empty(rows, width, rank), empty(rows, width, rank), empty(rows, width, 2)
        of_spectrum = of_step.new_zeros(-(-rows // LANES) * update.stride, rank)
        given = self.score, self.dual, _rows(of_step), _rows(of_score)
        _backward(*_memory(update), *self.system, *given, *planes, of_spectrum)
        return *(_images(plane, len(of_step)) for plane in planes), of_spectrum.sum(0)


class Solve(Kernel):
    """The update's row solve alone, under noise that is given whole. It is for inference."""

    def forward(
        self, frame: Tensor, direction: Tensor, variances: Tensor, spectrum: Tensor, noise: Tensor, rows: Any,
        factorised: Any,
    ) -> Tensor:  # fmt: skip
        require(not (torch.is_grad_enabled() and (rows.mask.requires_grad or rows.spread.requires_grad)))
        update, smooth = Update(), variances * variances.new_tensor([1, 0])[:, None, None]
        update.run(torch.zeros_like(direction), direction, smooth, spectrum, rows, frame, noise)
        return update.dual.view(frame.shape)


def _paths(update: Any) -> tuple[Tensor, Tensor, Tensor]:
    """The table of paths, their `spread`, and what a unit variance in every band sends along each."""
    taps = update.taps
    if update.mask.shape[1] == 1:
        strides = torch.arange(len(taps))
        return torch.stack([strides, 0 * strides, strides], 1), update.spread, taps.square().sum(1)
    used = taps != 0
    used[-1, -1] = True  # The last path tells the span.
    strides, bands = used.nonzero().T.contiguous()
    paths, shares = torch.stack([strides, bands, torch.searchsorted(strides, strides)], 1), taps[used]
    return paths, shares[:, None] * update.basis[bands], shares.square()


def _rows(images: Tensor) -> Tensor:
    """The rows of all the images, as `(rows, columns, channels)`."""
    return to_pixels(images).flatten(0, 1).contiguous()


def _images(rows: Tensor, count: int) -> Tensor:
    return to_image(rows.unflatten(0, (count, -1)))


def _memory(update: Any) -> tuple[Tensor, Tensor]:
    (span, rank), width, wrap = update.spread.shape, -(-update.mask.shape[3] // update.stride), update.wrap
    masks = update.mask.shape[1]
    slots = per_worker(int(BLOCK) + 1, (width * max(rank, 2, masks) + span + 2 * masks + 2 * LANES) * LANES)
    return slots, per_worker(1 + wrap, (width + span) * max(span, wrap * width) * LANES)


@inlined
def _transpose(block: Any) -> None:
    """Transpose the first LANES vectors, by perfect shuffles through the next LANES."""
    for turn in range(ROUNDS):
        source = (turn + ROUNDS) % 2 * LANES
        for i in range(LANES // 2):
            low, high = interleave(get(block, source + i), get(block, source + i + LANES // 2))
            put(block, LANES - source + 2 * i, low)
            put(block, LANES - source + 2 * i + 1, high)


@routine
def _read(source: Any, place: tuple[int, int, int], count: int, slots: Any, slot: int) -> None:
    """Take `count` columns of a task's rows into the lanes. Lanes past the last row repeat it."""
    (top, phase, stride), (rows, columns, channels) = place, source.shape
    block, vectors = slots[BLOCK], slots[slot]
    for q in range(count):
        for k in range(0, channels, LANES):
            for lane in range(LANES):
                at = (min(top + lane, rows - 1) * columns + phase + q * stride) * channels + k
                put(block, ROUNDS % 2 * LANES + lane, load_first(source, at, channels - k))
            _transpose(block)
            for i in range(min(LANES, channels - k)):
                put(vectors, q * channels + k + i, get(block, i))


@routine
def _write(slots: Any, slot: int, place: tuple[int, int, int], count: int, target: Any) -> None:
    (top, phase, stride), (rows, columns, channels) = place, target.shape
    block, vectors = slots[BLOCK], slots[slot]
    for q in range(count):
        for k in range(0, channels, LANES):
            for i in range(LANES):
                put(block, ROUNDS % 2 * LANES + i, get(vectors, q * channels + k + i))
            _transpose(block)
            for lane in range(min(LANES, rows - top)):
                at = ((top + lane) * columns + phase + q * stride) * channels + k
                store_first(target, at, get(block, lane), channels - k)


@inlined
def _trace(spread: Any, i: int, images: Any, q: int) -> Any:
    value, rank = splat(0), spread.shape[1]
    for k in range(rank):
        value += spread[i, k] * get(images, q * rank + k)
    return value


@inlined
def _dot(a: Any, b: Any, q: int, rank: int) -> Any:
    value = splat(0)
    for k in range(q * rank, (q + 1) * rank):
        value += get(a, k) * get(b, k)
    return value


@routine
def _begin(system: Any, task: int, slots: Any) -> Any:
    """Read a task's camera and prior. Returns its place, and how many columns its scene and frame have."""
    mask, direction, variances, floor, paths, stride, wrap = system
    place = task // stride * LANES, task % stride, stride
    width = len(range(place[1], mask.shape[1], stride))
    size = width if wrap or not width else width + paths[-1, STRIDES]
    _read(mask, place, width, slots, MASK)
    _read(direction, place, width, slots, DIRECTION)
    _read(variances, place, width, slots, VARIANCES)
    _read(floor, place, size, slots, FLOOR)
    return place, width, size


@routine
def _score(model: Any, width: int, size: int, slots: Any, matrices: Any) -> None:
    """LINE becomes `G⁻¹ (LINE - A IMAGES)`, and IMAGES becomes `Aᵀ LINE`."""
    paths, spread, covariance, white, channels = model
    (count, rank), span, band = spread.shape, paths[-1, STRIDES] + 1, matrices[0]
    line, trace, passed, images = slots[LINE], slots[TRACE], slots[PASSED], slots[IMAGES]
    masks, direction, variances = slots[MASK], slots[DIRECTION], slots[VARIANCES]
    length = width + span - 1
    clear(band, 0, length * span * LANES)
    for j in range(size):
        put(band, j * span, get(slots[FLOOR], j))
    for j in range(size, length):
        put(line, j, splat(0))
    for q in range(width):
        for i in range(count):
            mask, at = get(masks, q * channels + paths[i, THROUGH]), q + paths[i, STRIDES]
            put(line, at, get(line, at) - mask * _trace(spread, i, images, q))
            put(trace, i, mask * _trace(spread, i, direction, q))
            put(passed, i, mask)
        for i in range(count):
            mask, along, strides = get(passed, i), get(trace, i), paths[i, STRIDES]
            row, smooth = (q + strides) * span - strides, mask * get(variances, 2 * q)
            add(band, row + strides, white[i] * mask * mask * get(variances, 2 * q + 1))
            if channels == 1:  # The same sum, with less to look up.
                smooth *= mask
                for j in range(i, count):
                    put(band, row + j, get(band, row + j) + along * get(trace, j) + covariance[i, j] * smooth)
            else:
                for j in range(paths[i, FIRST], count):
                    term = along * get(trace, j) + covariance[i, j] * smooth * get(passed, j)
                    add(band, row + paths[j, STRIDES], term)
    if size < length:
        wrap_matrix(band, span, length, size, matrices[1])
        solve(matrices[1], size, length, size, line)
    else:
        solve(band, span, length, size, line)
    for q in range(width):
        for i in range(count):
            put(trace, i, get(masks, q * channels + paths[i, THROUGH]) * get(line, q + paths[i, STRIDES]))
        for k in range(rank):
            value = splat(0)
            for i in range(count):
                value += spread[i, k] * get(trace, i)
            put(images, q * rank + k, value)


@routine
def _add_prior(source: Any, spectrum: Any, width: int, slots: Any, target: Any) -> None:
    """`target += K source`."""
    rank, direction, variances = len(spectrum), slots[DIRECTION], slots[VARIANCES]
    for q in range(width):
        along, variance = _dot(direction, source, q, rank), get(variances, 2 * q)
        for k in range(rank):
            at = q * rank + k
            value = along * get(direction, at) + spectrum[k] * variance * get(source, at)
            add(target, at, value)


@kernel
def _update(
    worker: int, memory: Any, matrices: Any, mask: Any, direction: Any, variances: Any, floor: Any,
    paths: Any, spread: Any, spectrum: Any, covariance: Any, white: Any, stride: int, wrap: bool,
    frame: Any, images: Any, step: Any, score: Any, dual: Any,
) -> None:  # fmt: skip
    slots, model = memory[worker], (paths, spread, covariance, white, mask.shape[2])
    for task in share(-(-len(mask) // LANES) * stride, worker, len(memory)):
        place, width, size = _begin((mask, direction, variances, floor, paths, stride, wrap), task, slots)
        if width:
            _read(frame, place, size, slots, LINE)
            _read(images, place, width, slots, IMAGES)
            _score(model, width, size, slots, matrices[worker])
            clear(slots[STEP], 0, width * len(spectrum) * LANES)
            _add_prior(slots[IMAGES], spectrum, width, slots, slots[STEP])
            _write(slots, STEP, place, width, step)
            _write(slots, IMAGES, place, width, score)
            _write(slots, LINE, place, size, dual)


@kernel
def _backward(
    worker: int, memory: Any, matrices: Any, mask: Any, direction: Any, variances: Any, floor: Any,
    paths: Any, spread: Any, spectrum: Any, covariance: Any, white: Any, stride: int, wrap: bool,
    score: Any, dual: Any, of_step: Any, of_score: Any,
    of_images: Any, of_direction: Any, of_variances: Any, of_spectrum: Any,
) -> None:  # fmt: skip
    slots, model = memory[worker], (paths, spread, covariance, white, mask.shape[2])
    for task in share(-(-len(mask) // LANES) * stride, worker, len(memory)):
        place, width, size = _begin((mask, direction, variances, floor, paths, stride, wrap), task, slots)
        if width:
            _read(score, place, width, slots, SCORE)
            _read(dual, place, size, slots, DUAL)
            _read(of_step, place, width, slots, STEP)
            _read(of_score, place, width, slots, IMAGES)
            _add_prior(slots[STEP], spectrum, width, slots, slots[IMAGES])
            clear(slots[LINE], 0, size * LANES)
            _score(model, width, size, slots, matrices[worker])
            _write(slots, IMAGES, place, width, of_images)
            _prior_gradients(model, spectrum, width, size, slots)
            for k in range(len(spectrum)):
                of_spectrum[task, k] = total(first_of(len(mask) - place[0], get(slots[FLOOR], k), 0))
            _write(slots, DIRECTION, place, width, of_direction)
            _write(slots, VARIANCES, place, width, of_variances)


@routine
def _prior_gradients(model: Any, spectrum: Any, width: int, size: int, slots: Any) -> None:
    """Replace DIRECTION and VARIANCES by their gradients, and FLOOR by the spectrum's.

    K's own gradient is `(STEP + IMAGES) SCOREᵀ`.
    """
    paths, _, _, white, channels = model
    rank, line, dual, sums = len(spectrum), slots[LINE], slots[DUAL], slots[FLOOR]
    direction, variances, score, pull = slots[DIRECTION], slots[VARIANCES], slots[SCORE], slots[STEP]
    for j in range(width + paths[-1, STRIDES]):
        put(line, j, get(line, j) * get(dual, j % size))
    for at in range(width * rank):
        add(pull, at, get(slots[IMAGES], at))
    clear(sums, 0, rank * LANES)
    for q in range(width):
        with_score, with_pull = _dot(direction, score, q, rank), _dot(direction, pull, q, rank)
        smooth, rough = splat(0), splat(0)
        for k in range(rank):
            at = q * rank + k
            product = get(pull, at) * get(score, at)
            smooth += spectrum[k] * product
            add(sums, k, product * get(variances, 2 * q))
            put(direction, at, get(pull, at) * with_score + get(score, at) * with_pull)
        for i in range(len(white)):
            mask = get(slots[MASK], q * channels + paths[i, THROUGH])
            rough += white[i] * mask * mask * get(line, q + paths[i, STRIDES])
        put(variances, 2 * q, smooth)
        put(variances, 2 * q + 1, rough)
