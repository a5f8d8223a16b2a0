"""A vector of floats for numba, so that kernels can keep their sums in registers.

Vectors take `+ - * /` with each other and with numbers. `load` and `store` address a contiguous float32
array by a flat offset, with no bounds check. LLVM lowers them to whatever the processor has.
"""

import operator
import os
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

_NATIVE_LANES = 16 if binding.get_host_cpu_features().get("avx512f") else 8
#: The floats in a vector. `CASSIKIT_LANES` lets any processor test the other width.
LANES = {"8": 8, "16": 16}.get(os.environ.get("CASSIKIT_LANES", ""), _NATIVE_LANES)

# An intrinsic is called without its first argument, which a type checker cannot know.
intrinsic: Callable[..., Any] = extending.intrinsic

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_FLOATS = ir.VectorType(_FLOAT, LANES)


class Vector(types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


vector = Vector()


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


def _repeat(builder: Any, value: Any) -> Any:
    kind = ir.VectorType(value.type, LANES)
    first = builder.insert_element(ir.Constant(kind, ir.Undefined), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_INT, LANES), None))


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    return value if kind == vector else _repeat(builder, context.cast(builder, value, kind, types.float32))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any = _FLOATS) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]], inbounds=True), kind.as_pointer())


def _first_lanes(builder: Any, count: Any) -> Any:
    lanes = ir.Constant(ir.VectorType(_INT, LANES), list(range(LANES)))
    return builder.icmp_signed("<", lanes, _repeat(builder, builder.trunc(count, _INT)))


def _call(builder: Any, name: str, result: Any, *arguments: Any, fastmath: tuple[str, ...] = ()) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")
    return builder.call(function, arguments, fastmath=fastmath)


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """A number in every lane."""
    return vector(value), lambda context, builder, _, arguments: _as_vector(
        context, builder, arguments[0], value
    )


@intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return vector(array, types.int64), generate


@intrinsic
def load_one(typing: Any, array: Any, offset: Any) -> Any:
    """One value, in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _repeat(builder, builder.load(_address(context, builder, signature, arguments, _FLOAT)))

    return vector(array, types.int64), generate


@intrinsic
def load_first(typing: Any, array: Any, offset: Any, count: Any) -> Any:
    """At most `count` values, then zeros. Memory past them is not touched."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, lanes = _address(context, builder, signature, arguments), _first_lanes(builder, arguments[2])
        return _call(builder, f"masked.load.v{LANES}f32.p0", _FLOATS, address, _INT(4), lanes, _FLOATS(None))

    return vector(array, types.int64, types.int64), generate


@intrinsic
def store(typing: Any, array: Any, offset: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.void(array, types.int64, vector), generate


@intrinsic
def store_first(typing: Any, array: Any, offset: Any, value: Any, count: Any) -> Any:
    """Store at most `count` lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, lanes = _address(context, builder, signature, arguments), _first_lanes(builder, arguments[3])
        _call(builder, f"masked.store.v{LANES}f32.p0", ir.VoidType(), arguments[2], address, _INT(4), lanes)

    return types.void(array, types.int64, vector, types.int64), generate


@intrinsic
def first_of(typing: Any, count: Any, first: Any, rest: Any) -> Any:
    """The first `count` lanes of one vector, and the rest of another."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b = (_as_vector(context, builder, arguments[i], signature.args[i]) for i in (1, 2))
        return builder.select(_first_lanes(builder, arguments[0]), a, b)

    return vector(types.int64, first, rest), generate


@intrinsic
def interleave(typing: Any, a: Any, b: Any) -> Any:
    """The lanes of two vectors in turn, as two vectors."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        order = [lane + source for lane in range(LANES) for source in (0, LANES)]
        halves = [ir.Constant(ir.VectorType(_INT, LANES), part) for part in (order[:LANES], order[LANES:])]
        shuffled = [builder.shuffle_vector(*arguments, half) for half in halves]
        return context.make_tuple(builder, signature.return_type, shuffled)

    return types.UniTuple(vector, 2)(vector, vector), generate


@intrinsic
def if_less(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then if a < b else otherwise`, lane by lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b, *choices = (
            _as_vector(context, builder, *pair) for pair in zip(arguments, signature.args, strict=True)
        )
        return builder.select(builder.fcmp_ordered("<", a, b), *choices)

    return vector(a, b, then, otherwise), generate


@intrinsic
def magnitude(typing: Any, value: Any) -> Any:
    return vector(vector), lambda _, builder, __, arguments: _call(
        builder, f"fabs.v{LANES}f32", _FLOATS, *arguments
    )


@intrinsic
def total(typing: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = f"vector.reduce.fadd.v{LANES}f32"
        return _call(builder, name, _FLOAT, _FLOAT(-0.0), arguments[0], fastmath=("reassoc",))

    return types.float32(vector), generate


def _define(symbols: tuple[Callable[..., Any], ...], instruction: str) -> None:
    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            a, b = (
                _as_vector(context, builder, *pair) for pair in zip(arguments, signature.args, strict=True)
            )
            return getattr(builder, instruction)(a, b, flags=("contract",))

        return vector(a, b), generate

    for symbol in symbols:
        overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if vector in (a, b) else None)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul, operator.imul), "fmul")
_define((operator.truediv, operator.itruediv), "fdiv")
