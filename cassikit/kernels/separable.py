"""`layers.separable` on the CPU, tile by tile, so that its wide middle never leaves the cache.

The backward pass computes the middle again, so training stores the input alone. Tiles have a border
of one pixel. Results keep the bordered tile's row length, and their last two columns are never used.
"""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cassikit.kernels import Kernel, check, require, tiles
from cassikit.kernels.launch import empty, flat_pixels, kernel, per_worker, routine, to_image
from cassikit.kernels.matmul import multiply, panels, read_rows, round_up, share, write_rows
from cassikit.kernels.simd import LANES

# The floats in one tile of the wide middle: forwards there is one such tile, and backwards three.
FORWARD_TILE, BACKWARD_TILE = 200_000, 60_000
# The buffers in a worker's scratch space.
INPUT, MIDDLE, OUTPUT, SCALES, ACTIVATED, FILTERED, SPARE = range(7)


class Plan(NamedTuple):
    """The sizes and switches of one call. A pitch is a channel count, padded."""

    batch: int
    height: int
    width: int
    rows: int
    columns: int
    channels: int
    inputs: int  # The channels, and a constant 1 if there is a bias. 0 if there is no first 1×1.
    input_pitch: int
    pitch: int
    kept: int  # The channels that enter the last 1×1. 0 if there is none.
    outputs: int
    output_pitch: int
    norm: int
    before: int
    after: int
    gate: int


class Separable(Kernel):
    """The weights are kept transposed: `expand` `(C or C + 1, M)`, `taps` `(9, M)` and `project` `(K, O)`."""

    residual = 5

    def forward(
        self, image: Tensor, depthwise: Tensor, expand: Tensor | None, bias: Tensor | None,
        project: Tensor | None, add: Tensor | None, norm: bool, before: int, after: int, gate: bool,
    ) -> Tensor:  # fmt: skip
        batch, channels, height, width = check(image, None, None, None, None)
        middle = check(depthwise, None, 1, 3, 3)[0]
        require(expand is not None or (channels == middle and bias is None and not norm and not gate))
        require(min(before, after) >= 0 and not (gate and (project is None or after or middle % 2)))
        check(expand, middle, channels)
        check(bias, middle)
        check(project, None, middle // 2 if gate else middle)
        check(add, batch, middle if project is None else len(project), height, width)
        # Each half of a gate starts on a whole vector.
        self.parts = 2 if gate else 1
        self.part = middle // self.parts
        self.gap = -self.part % LANES if gate else 0
        self.switches = norm, before + self.gap if before > self.part else before, after, gate
        if expand is not None:
            expand = self._padded(expand if bias is None else torch.column_stack([expand, bias]))
        self.weights = expand, self._padded(depthwise.flatten(1)), None if project is None else project.T
        plan = _plan(image, *self.weights, self.switches, FORWARD_TILE)
        out, scratch = empty(batch, height, width, plan.outputs), _scratch(plan, SCALES + 1)
        _forward(
            scratch,
            flat_pixels(image),
            *map(_flat, self.weights),
            flat_pixels(add),
            out,
            tuple(map(int, plan)),
        )
        return to_image(out)

    def backward(self, grad: Tensor, image: Tensor, depthwise: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
        expand, taps, project = self.weights
        plan = _plan(image, *self.weights, self.switches, BACKWARD_TILE)
        weights = [_flat(weight) for weight in self.weights]
        reverse = _flat(None if expand is None else panels(expand[: plan.channels]).T), _flat(taps.flip(0))
        reverse_project = _flat(None if project is None else project.T)
        sums = [per_worker(len(weight)).zero_() for weight in weights]
        of_image = empty(plan.batch, plan.height, plan.width, plan.channels).zero_()
        arrays = _scratch(plan, SPARE + 1), flat_pixels(image), flat_pixels(grad), of_image.view(-1)
        # Borders add to the neighbouring rows of tiles, so odd and even rows take turns.
        for parity in range(2):
            _backward(*arrays, *weights[:2], *reverse, reverse_project, *sums, parity, tuple(map(int, plan)))
        of_expand = of_bias = of_project = None
        if expand is not None:
            both = self._unpadded(sums[0].sum(0).view(len(expand), -1))
            of_expand, of_bias = both[:, : plan.channels], both[:, -1]
        if project is not None:
            of_project = sums[2].sum(0).view(plan.kept, -1)[:, : plan.outputs].T
        of_taps = self._unpadded(sums[1].sum(0).view(9, -1)).reshape(depthwise.shape)
        return to_image(of_image), of_taps, of_expand, of_bias, of_project

    def _padded(self, matrix: Tensor) -> Tensor:
        """`(M, K)` transposed, with the gap after each part of the middle."""
        return F.pad(matrix.T.unflatten(1, (2, -1)), (0, self.gap)).flatten(1) if self.gap else matrix.T

    def _unpadded(self, columns: Tensor) -> Tensor:
        return columns.unflatten(1, (self.parts, -1))[..., : self.part].flatten(1).T


def _flat(matrix: Tensor | None) -> Tensor:
    return empty(0) if matrix is None else panels(matrix).view(-1)


def _plan(
    image: Tensor, expand: Tensor | None, taps: Tensor, project: Tensor | None, switches: Any, floats: int
) -> Plan:
    batch, channels, height, width = image.shape
    inputs, pitch = 0 if expand is None else len(expand), round_up(taps.shape[1])
    kept, outputs = (0, taps.shape[1]) if project is None else project.shape
    pitches = round_up(max(channels, inputs)), pitch, round_up(outputs)
    side = max(8, math.isqrt(floats // max(pitch, sum(pitches) * 2 // 3)))
    columns = math.ceil(width / math.ceil(width / side))
    # Both parities have a row of tiles for each thread.
    strips = round_up(math.ceil(height * columns / side**2), 2 * math.ceil(torch.get_num_threads() / batch))
    rows = max(2, math.ceil(height / strips))
    sizes = batch, height, width, rows, columns, channels, inputs, *pitches[:2], kept, outputs, pitches[2]
    return Plan(*sizes, *map(int, switches))


def _scratch(plan: Plan, buffers: int) -> Tensor:
    size = (plan.rows + 5) * (plan.columns + 2) * max(plan.input_pitch, plan.pitch, plan.output_pitch)
    return per_worker(buffers, size)


@routine
def _expand(plan: Plan, n: int, top: int, left: int, image: Any, expand: Any, scratch: Any) -> None:
    """Read a bordered tile, normalise it and apply the first 1×1, into `MIDDLE`."""
    row, pitch = plan.columns + 2, plan.input_pitch
    count, tile = (plan.rows + 2) * row, scratch[INPUT if plan.inputs else MIDDLE]
    first, last = max(left - 1, 0), min(left + plan.columns + 1, plan.width)
    inside = range(max(top - 1, 0), min(top + plan.rows + 1, plan.height))
    if len(inside) * (last - first) < count:
        tiles.clear(tile, 0, count * pitch)
    for h in inside:
        start, at = (n * plan.height + h) * plan.width + first, (h - top + 1) * row + first - left + 1
        read_rows(image, start * plan.channels, plan.channels, last - first, tile, at * pitch, pitch)
    if plan.norm:
        tiles.normalise(tile, count, pitch, plan.channels, scratch[SCALES])
    if plan.inputs > plan.channels:
        for h in inside:
            for w in range(first, last):
                tile[((h - top + 1) * row + w - left + 1) * pitch + plan.channels] = 1
    if plan.inputs:
        middle, wide = scratch[MIDDLE], plan.pitch
        multiply(tile, pitch, 1, expand, wide, middle, wide, count, wide, plan.inputs, False)


@kernel
def _forward(
    worker: int, scratches: Any, image: Any, expand: Any, taps: Any, project: Any, add: Any, out: Any,
    sizes: Any,
) -> None:  # fmt: skip
    plan, scratch = Plan(*sizes), scratches[worker]
    row, count, middle = plan.columns + 2, plan.rows * (plan.columns + 2) - 2, scratch[MIDDLE]
    strips, across = -(-plan.height // plan.rows), -(-plan.width // plan.columns)
    for piece in share(plan.batch * strips * across, worker, len(scratches)):
        n, top = piece // across // strips, piece // across % strips * plan.rows
        left = piece % across * plan.columns
        pitch, tile = plan.pitch, middle
        _expand(plan, n, top, left, image, expand, scratch)
        if plan.before:
            tiles.activate(tile, tile, (plan.rows + 2) * row, pitch, plan.before, False)
        tiles.depthwise(tile, tile, count, pitch, row, taps)
        if plan.after or plan.gate:
            tiles.activate(tile, tile, count, pitch, plan.after, plan.gate > 0)
        if plan.kept:
            tile, pitch = scratch[OUTPUT], plan.output_pitch
            multiply(middle, plan.pitch, 1, project, pitch, tile, pitch, count, pitch, plan.kept, False)
        for h in range(top, min(top + plan.rows, plan.height)):
            start, size = (n * plan.height + h) * plan.width + left, min(plan.columns, plan.width - left)
            at = (h - top) * row * pitch
            write_rows(tile, at, pitch, size, add, out, start * plan.outputs, plan.outputs)


@routine
def _backward_tile(
    plan: Plan, n: int, top: int, left: int, image: Any, grad: Any, grad_image: Any, scratch: Any,
    expand: Any, taps: Any, reverse_expand: Any, reverse_taps: Any, reverse_project: Any,
    expand_sum: Any, taps_sum: Any, project_sum: Any,
) -> None:  # fmt: skip
    row, pitch, outer = plan.columns + 2, plan.pitch, plan.output_pitch
    count, bordered, lead = plan.rows * row - 2, (plan.rows + 2) * row, 2 * row + 2
    middle, spare, activated = scratch[MIDDLE], scratch[SPARE], scratch[ACTIVATED if plan.before else MIDDLE]
    # The gradient of the 3×3's result, between zeros, so that the reversed 3×3 reaches the border.
    filtered = scratch[FILTERED, lead * pitch :]
    tiles.clear(scratch[FILTERED], 0, lead * pitch)
    tiles.clear(filtered, count * pitch, bordered * pitch)

    _expand(plan, n, top, left, image, expand, scratch)
    if plan.before:
        tiles.activate(middle, activated, bordered, pitch, plan.before, False)
    incoming = scratch[OUTPUT]
    tiles.clear(incoming, 0, count * outer)
    for h in range(top, min(top + plan.rows, plan.height)):
        start, size = (n * plan.height + h) * plan.width + left, min(plan.columns, plan.width - left)
        read_rows(grad, start * plan.outputs, plan.outputs, size, incoming, (h - top) * row * outer, outer)
    if plan.kept or plan.after:
        tiles.depthwise(activated, filtered, count, pitch, row, taps)
    if plan.kept:
        tiles.activate(filtered, spare, count, pitch, plan.after, plan.gate > 0)
        multiply(spare, 1, pitch, incoming, outer, project_sum, outer, plan.kept, outer, count, True)
        wide = len(reverse_project) // plan.outputs
        multiply(incoming, outer, 1, reverse_project, wide, spare, pitch, count, wide, plan.outputs, False)
        incoming = spare
    tiles.activate_backward(filtered, incoming, count, pitch, plan.after, plan.gate > 0)
    tiles.depthwise_taps_backward(activated, filtered, count, pitch, row, taps_sum)
    tiles.depthwise(scratch[FILTERED], spare if plan.before else middle, bordered, pitch, row, reverse_taps)
    if plan.before:
        tiles.activate_backward(middle, spare, bordered, pitch, plan.before, False)

    tile, inner = middle, plan.input_pitch
    if plan.inputs:
        tile, wide = spare, len(reverse_expand) // pitch
        multiply(
            scratch[INPUT], 1, inner, middle, pitch, expand_sum, pitch, plan.inputs, pitch, bordered, True
        )
        multiply(middle, pitch, 1, reverse_expand, wide, tile, inner, bordered, wide, pitch, False)
    if plan.norm:
        tiles.normalise_backward(scratch[INPUT], tile, bordered, inner, plan.channels, scratch[SCALES])
    first, last = max(left - 1, 0), min(left + plan.columns + 1, plan.width)
    for h in range(max(top - 1, 0), min(top + plan.rows + 1, plan.height)):
        start, at = (n * plan.height + h) * plan.width + first, (h - top + 1) * row + first - left + 1
        start *= plan.channels
        write_rows(tile, at * inner, inner, last - first, grad_image, grad_image, start, plan.channels)


@kernel
def _backward(
    worker: int, scratch: Any, image: Any, grad: Any, grad_image: Any,
    expand: Any, taps: Any, reverse_expand: Any, reverse_taps: Any, reverse_project: Any,
    expand_sums: Any, taps_sums: Any, project_sums: Any, parity: int, sizes: Any,
) -> None:  # fmt: skip
    plan = Plan(*sizes)
    strips = (-(-plan.height // plan.rows) + 1 - parity) // 2
    for piece in share(plan.batch * strips, worker, len(scratch)):
        n, top = piece // strips, (piece % strips * 2 + parity) * plan.rows
        for left in range(0, plan.width, plan.columns):
            _backward_tile(
                plan, n, top, left, image, grad, grad_image, scratch[worker],
                expand, taps, reverse_expand, reverse_taps, reverse_project,
                expand_sums[worker], taps_sums[worker], project_sums[worker],
            )  # fmt: skip
