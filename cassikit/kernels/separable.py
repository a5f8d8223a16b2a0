"""`layers.separable` on the CPU, tile by tile, so that its wide middle never leaves the cache.

The backward pass computes the middle again, so training stores the input alone. Tiles have a border
of one pixel. Results keep the bordered tile's row length, and their last two columns are never used.
"""

import math
from typing import Any, NamedTuple

import torch
from numba import prange
from torch import Tensor

from cassikit.kernels import passes
from cassikit.kernels.launch import empty, kernel, routine
from cassikit.kernels.matmul import multiply, panels, read_rows, round_up, share, write_rows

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


class Separable(torch.autograd.Function):
    """Takes `(N, H, W, C)` pixels, `expand` `(C or C + 1, M)`, `taps` `(9, M)` and `project` `(K, O)`."""

    @staticmethod
    def forward(
        ctx: Any,
        image: Tensor,
        expand: Tensor | None,
        taps: Tensor,
        project: Tensor | None,
        add: Tensor | None,
        switches: tuple[bool, int, int, bool],
    ) -> Tensor:
        ctx.save_for_backward(image, expand, taps, project)
        ctx.switches = switches
        plan = _plan(image, expand, taps, project, switches, FORWARD_TILE)
        out = empty(*image.shape[:3], plan.outputs)
        added = image.new_empty(0) if add is None else add.reshape(-1)
        weights = _flat(expand), _flat(taps), _flat(project)
        _forward(plan, image.reshape(-1), *weights, added, _scratch(plan, SCALES + 1), out.view(-1))
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        image, expand, taps, project = ctx.saved_tensors
        plan = _plan(image, expand, taps, project, ctx.switches, BACKWARD_TILE)
        weights = _flat(expand), _flat(taps), _flat(project)
        reverse = _flat(None if expand is None else panels(expand[: plan.channels]).T), _flat(taps.flip(0))
        reverse_project = _flat(None if project is None else project.T)
        sums = [image.new_zeros(torch.get_num_threads(), len(weight)) for weight in weights]
        grad_image = empty(*image.shape).zero_()
        arrays = image.reshape(-1), grad.reshape(-1), grad_image.view(-1), _scratch(plan, SPARE + 1)
        # Borders add to the neighbouring rows of tiles, so odd and even rows take turns.
        for parity in range(2):
            _backward(plan, parity, *arrays, *weights[:2], *reverse, reverse_project, *sums)
        grads = [
            None if weight is None else total.sum(0).view(len(weight), -1)[:, : weight.shape[1]]
            for weight, total in zip((expand, taps, project), sums, strict=True)
        ]
        return grad_image, *grads, grad if ctx.needs_input_grad[4] else None, None


def _flat(matrix: Tensor | None) -> Tensor:
    return torch.empty(0, dtype=torch.float32) if matrix is None else panels(matrix).view(-1)


def _plan(
    image: Tensor, expand: Tensor | None, taps: Tensor, project: Tensor | None, switches: Any, floats: int
) -> Plan:
    batch, height, width, channels = image.shape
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
    return torch.empty(torch.get_num_threads(), buffers, size, dtype=torch.float32)


@routine
def _expand(plan: Plan, n: int, top: int, left: int, image: Any, expand: Any, scratch: Any) -> None:
    """Read a bordered tile, normalise it and apply the first 1×1, into `MIDDLE`."""
    row, pitch = plan.columns + 2, plan.input_pitch
    count, tile = (plan.rows + 2) * row, scratch[INPUT if plan.inputs else MIDDLE]
    first, last = max(left - 1, 0), min(left + plan.columns + 1, plan.width)
    inside = range(max(top - 1, 0), min(top + plan.rows + 1, plan.height))
    if len(inside) * (last - first) < count:
        passes.clear(tile, 0, count * pitch)
    for h in inside:
        start, at = (n * plan.height + h) * plan.width + first, (h - top + 1) * row + first - left + 1
        read_rows(image, start * plan.channels, plan.channels, last - first, tile, at * pitch, pitch)
    if plan.norm:
        passes.normalise(tile, count, pitch, plan.channels, scratch[SCALES])
    if plan.inputs > plan.channels:
        for h in inside:
            for w in range(first, last):
                tile[((h - top + 1) * row + w - left + 1) * pitch + plan.channels] = 1
    if plan.inputs:
        multiply(
            tile,
            pitch,
            1,
            expand,
            plan.pitch,
            scratch[MIDDLE],
            plan.pitch,
            count,
            plan.pitch,
            plan.inputs,
            False,
        )


@routine
def _forward_tile(
    plan: Plan, n: int, top: int, left: int, image: Any, expand: Any, taps: Any, project: Any, add: Any,
    scratch: Any, out: Any,
) -> None:  # fmt: skip
    row, pitch, tile = plan.columns + 2, plan.pitch, scratch[MIDDLE]
    count = plan.rows * row - 2
    _expand(plan, n, top, left, image, expand, scratch)
    if plan.before:
        passes.activate(tile, tile, (plan.rows + 2) * row, pitch, plan.before, False)
    passes.depthwise(tile, tile, count, pitch, row, taps)
    if plan.after or plan.gate:
        passes.activate(tile, tile, count, pitch, plan.after, plan.gate > 0)
    if plan.kept:
        tile, pitch = scratch[OUTPUT], plan.output_pitch
        multiply(scratch[MIDDLE], plan.pitch, 1, project, pitch, tile, pitch, count, pitch, plan.kept, False)
    for h in range(top, min(top + plan.rows, plan.height)):
        start, size = (n * plan.height + h) * plan.width + left, min(plan.columns, plan.width - left)
        write_rows(tile, (h - top) * row * pitch, pitch, size, add, out, start * plan.outputs, plan.outputs)


@kernel
def _forward(
    plan: Plan, image: Any, expand: Any, taps: Any, project: Any, add: Any, scratch: Any, out: Any
) -> None:
    strips, across = -(-plan.height // plan.rows), -(-plan.width // plan.columns)
    for worker in prange(len(scratch)):
        for piece in share(plan.batch * strips * across, worker, len(scratch)):
            n, top = piece // across // strips, piece // across % strips * plan.rows
            left = piece % across * plan.columns
            _forward_tile(plan, n, top, left, image, expand, taps, project, add, scratch[worker], out)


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
    passes.clear(scratch[FILTERED], 0, lead * pitch)
    passes.clear(filtered, count * pitch, bordered * pitch)

    _expand(plan, n, top, left, image, expand, scratch)
    if plan.before:
        passes.activate(middle, activated, bordered, pitch, plan.before, False)
    incoming = scratch[OUTPUT]
    passes.clear(incoming, 0, count * outer)
    for h in range(top, min(top + plan.rows, plan.height)):
        start, size = (n * plan.height + h) * plan.width + left, min(plan.columns, plan.width - left)
        read_rows(grad, start * plan.outputs, plan.outputs, size, incoming, (h - top) * row * outer, outer)
    if plan.kept or plan.after:
        passes.depthwise(activated, filtered, count, pitch, row, taps)
    if plan.kept:
        passes.activate(filtered, spare, count, pitch, plan.after, plan.gate > 0)
        multiply(spare, 1, pitch, incoming, outer, project_sum, outer, plan.kept, outer, count, True)
        wide = len(reverse_project) // plan.outputs
        multiply(incoming, outer, 1, reverse_project, wide, spare, pitch, count, wide, plan.outputs, False)
        incoming = spare
    passes.activate_backward(filtered, incoming, count, pitch, plan.after, plan.gate > 0)
    passes.depthwise_taps_backward(activated, filtered, count, pitch, row, taps_sum)
    passes.depthwise(scratch[FILTERED], spare if plan.before else middle, bordered, pitch, row, reverse_taps)
    if plan.before:
        passes.activate_backward(middle, spare, bordered, pitch, plan.before, False)

    tile, inner = middle, plan.input_pitch
    if plan.inputs:
        tile, wide = spare, len(reverse_expand) // pitch
        multiply(
            scratch[INPUT], 1, inner, middle, pitch, expand_sum, pitch, plan.inputs, pitch, bordered, True
        )
        multiply(middle, pitch, 1, reverse_expand, wide, tile, inner, bordered, wide, pitch, False)
    if plan.norm:
        passes.normalise_backward(scratch[INPUT], tile, bordered, inner, plan.channels, scratch[SCALES])
    first, last = max(left - 1, 0), min(left + plan.columns + 1, plan.width)
    for h in range(max(top - 1, 0), min(top + plan.rows + 1, plan.height)):
        start, at = (n * plan.height + h) * plan.width + first, (h - top + 1) * row + first - left + 1
        write_rows(
            tile,
            at * inner,
            inner,
            last - first,
            grad_image,
            grad_image,
            start * plan.channels,
            plan.channels,
        )


@kernel
def _backward(
    plan: Plan, parity: int, image: Any, grad: Any, grad_image: Any, scratch: Any,
    expand: Any, taps: Any, reverse_expand: Any, reverse_taps: Any, reverse_project: Any,
    expand_sums: Any, taps_sums: Any, project_sums: Any,
) -> None:  # fmt: skip
    strips = (-(-plan.height // plan.rows) + 1 - parity) // 2
    for worker in prange(len(scratch)):
        for piece in share(plan.batch * strips, worker, len(scratch)):
            n, top = piece // strips, (piece % strips * 2 + parity) * plan.rows
            for left in range(0, plan.width, plan.columns):
                _backward_tile(
                    plan, n, top, left, image, grad, grad_image, scratch[worker],
                    expand, taps, reverse_expand, reverse_taps, reverse_project,
                    expand_sums[worker], taps_sums[worker], project_sums[worker],
                )  # fmt: skip
