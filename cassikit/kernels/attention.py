"""`layers.grouped_attention` for inference. The scores of one block never leave the cache.

Scores are held with a row for each key and the queries across the lanes, so that the softmax needs no sum
across lanes. Blocks of keys, and rounds, merge through each token's running peak and sum.
"""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from llvmlite import ir
from numba import types
from torch import Tensor

from cassikit.kernels import Kernel, check, require
from cassikit.kernels.launch import inlined, kernel, per_worker
from cassikit.kernels.matmul import PANEL, multiply, read_rows, round_up, share
from cassikit.kernels.pointwise import store_some
from cassikit.kernels.simd import LANES, if_less, intrinsic, load, load_first, splat, store, vector

QUERIES, KEYS = 64, 160
# Peaks start here and not at -∞, so that a bias of -∞ may hide a whole block of keys.
LOWEST = np.finfo(np.float32).min
LOG2_E = math.log2(math.e)
# The Taylor series of 2^x. On |x| ≤ ½ it is good to 2e-7.
T1, T2, T3, T4, T5, T6 = (math.log(2) ** power / math.factorial(power) for power in range(1, 7))


class GroupedAttention(Kernel):
    def forward(self, q: Tensor, k: Tensor, v: Tensor, groups: Tensor, bias: Tensor | None) -> Tensor:
        tokens, heads, size = check(q, None, None, None)
        check(k, tokens, (1, heads), size)
        outputs = check(v, tokens, (1, heads), None)[2]
        *_, count, length = check(groups, None, (1, heads), None, None, dtype=torch.int64)
        check(bias, heads, length, length)
        require(count * length == tokens and all(map(_is_permutation, groups.reshape(-1, tokens).numpy())))
        out, sums = q.new_empty(tokens, heads, outputs), q.new_zeros(tokens, heads, 2)
        bias = q.new_empty(0, 0, 0) if bias is None else F.pad(bias.mT, (0, -length % QUERIES))
        scratch = per_worker(6, KEYS * round_up(max(QUERIES, size, outputs)))
        parts = [item for part in (q, k, v) for item in _strided(part)]
        for one_round in groups:
            _attend(scratch, *parts, size, one_round, bias, sums, out)
        return out


def _is_permutation(order: Any) -> bool:
    return bool(order.min() == 0 and order.max() == len(order) - 1 and np.bincount(order).all())


def _strided(part: Tensor) -> tuple[Tensor, int, int]:
    """The memory that a slice spans, with its strides from token to token and head to head."""
    part = part if part.stride(2) == 1 else part.contiguous()
    span = 1 + sum((size - 1) * stride for size, stride in zip(part.shape, part.stride(), strict=True))
    return part.as_strided((span,), (1,)), part.stride(0), part.stride(1) if part.shape[1] > 1 else 0


@intrinsic
def _whole_power(typing: Any, value: Any) -> Any:
    """The whole part n of each lane, towards zero, and 2ⁿ."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        floats, integers = arguments[0].type, ir.VectorType(ir.IntType(32), LANES)
        whole = builder.fptosi(arguments[0], integers)
        power = builder.shl(builder.add(whole, integers([127] * LANES)), integers([23] * LANES))
        results = builder.sitofp(whole, floats), builder.bitcast(power, floats)
        return context.make_tuple(builder, signature.return_type, results)

    return types.UniTuple(vector, 2)(vector), generate


@intrinsic
def _column(typing: Any, array: Any, offset: Any, stride: Any) -> Any:
    """A vector of values that lie `stride` apart."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, arguments[1:2])
        result = context.get_value_type(vector)(None)
        for lane in range(LANES):
            result = builder.insert_element(result, builder.load(address), ir.IntType(32)(lane))
            address = builder.gep(address, arguments[2:])
        return result

    return vector(array, types.int64, types.int64), generate


@inlined
def exp_of_negative(x: Any) -> Any:
    """eˣ for x ≤ 0. It stops at 2⁻⁶⁰, which keeps the slow subnormal numbers out of later products."""
    x = x * LOG2_E
    x = if_less(x, -60, -60, x)
    whole, power = _whole_power(x - 0.5)
    x -= whole
    return power * (1 + x * (T1 + x * (T2 + x * (T3 + x * (T4 + x * (T5 + x * T6))))))


@inlined
def _exponentiate(scores: Any, count: int, columns: int, bias: Any, at: int, totals: Any) -> None:
    """Replace scores by `exp(score + bias − peak)`. `totals` gets each query's peak, and then its sum."""
    for j in range(0, columns, LANES):
        peak, total = splat(LOWEST), splat(0)
        for key in range(count):
            score = load(scores, key * QUERIES + j)
            if len(bias):
                score += load(bias, at + key * bias.shape[2] + j)
                store(scores, key * QUERIES + j, score)
            peak = if_less(peak, score, score, peak)
        for key in range(count):
            weight = exp_of_negative(load(scores, key * QUERIES + j) - peak)
            store(scores, key * QUERIES + j, weight)
            total += weight
        store(totals, j, peak)
        store(totals, QUERIES + j, total)


@inlined
def _merge(tokens: Any, head: int, mixed: Any, pitch: int, totals: Any, sums: Any, out: Any) -> None:
    size = out.shape[2]
    for index, token in enumerate(tokens):
        peak, total = totals[index], totals[QUERIES + index]
        before, old, new, kept = sums[token, head, 0], sums[token, head, 1], np.float32(1), False
        if old != 0:
            kept, gap = True, np.exp(-abs(peak - before))
            old, new, peak = (old * gap, new, peak) if peak > before else (old, gap, before)
        total = old + new * total
        sums[token, head, 0], sums[token, head, 1] = peak, total
        old, new, at = old / total, new / total, (token * out.shape[1] + head) * size
        for j in range(0, size, LANES):
            value = load(mixed, index * pitch + j) * new
            store_some(
                out, at + j, value + load_first(out, at + j, size - j) * old if kept else value, size - j
            )


@kernel
def _attend(
    worker: int, scratches: Any, q: Any, q_token: int, q_head: int, k: Any, k_token: int, k_head: int, v: Any,
    v_token: int, v_head: int, size: int, groups: Any, bias: Any, sums: Any, out: Any,
) -> None:  # fmt: skip
    scratch = scratches[worker]
    length, heads, blocks = groups.shape[2], out.shape[1], -(-groups.shape[2] // QUERIES)
    k_pitch, v_pitch = -(-size // LANES) * LANES, -(-out.shape[2] // PANEL) * PANEL
    queries, keys, values = scratch[0], scratch[1], scratch[2]
    scores, mixed, totals = scratch[3], scratch[4], scratch[5]
    for piece in share(heads * groups.shape[1] * blocks, worker, len(scratches)):
        head, first = piece // blocks % heads, piece % blocks * QUERIES
        members = groups[head % len(groups), piece // blocks // heads]
        asking = members[first : first + QUERIES]
        columns = -(-len(asking) // PANEL) * PANEL
        for index in range(columns):
            at = asking[min(index, len(asking) - 1)] * q_token + head * q_head
            read_rows(q, at, size, 1, keys, index * k_pitch, k_pitch)
        for channel in range(size):
            for index in range(0, columns, LANES):
                store(queries, channel * QUERIES + index, _column(keys, index * k_pitch + channel, k_pitch))
        for start in range(0, length, KEYS):
            count = min(KEYS, length - start)
            for index, token in enumerate(members[start : start + count]):
                read_rows(k, token * k_token + head * k_head, size, 1, keys, index * k_pitch, k_pitch)
                at = token * v_token + head * v_head
                read_rows(v, at, out.shape[2], 1, values, index * v_pitch, v_pitch)
            multiply(keys, k_pitch, 1, queries, QUERIES, scores, QUERIES, count, columns, size, False)
            _exponentiate(
                scores, count, columns, bias, (head * length + start) * bias.shape[2] + first, totals
            )
            multiply(scores, 1, QUERIES, values, v_pitch, mixed, v_pitch, len(asking), v_pitch, count, False)
            _merge(asking, head, mixed, v_pitch, totals, sums, out)
