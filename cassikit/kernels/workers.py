"""Sharing a kernel out among threads, through pointers.

numba takes seconds to compile a parallel loop round a large kernel. So there is one such loop, and it is
given the address of a kernel and of its arguments.
"""

import inspect
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils

from cassikit.kernels.simd import intrinsic

_WORD = ir.IntType(64)


def _procedure(count: int) -> Any:
    return ir.FunctionType(ir.VoidType(), [_WORD] * count)


def _call(builder: Any, address: Any, *words: Any) -> None:
    builder.call(builder.inttoptr(address, _procedure(len(words)).as_pointer()), words)


@intrinsic
def _work_at(typing: Any, address: Any, worker: Any, arguments: Any) -> Any:
    return types.none(*[types.int64] * 3), lambda context, builder, signature, words: _call(builder, *words)


def each_worker(count: int, work: int, arguments: int) -> None:
    """The parallel loop, to be compiled."""
    for worker in numba.prange(count):
        _work_at(work, worker, arguments)


def address_of(work: Any, arguments: tuple[Any, ...]) -> int:
    """Compile `work(worker, *arguments)` for arguments like these, and give its address."""
    compiled = work.get_compile_result(types.none(*_types_for(work, numba.typeof(arguments))))
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


def _types_for(work: Any, arguments: Any) -> Any:
    return work.fold_argument_types((types.int64, *arguments), {})[1]


def sharing_out(work: Any) -> Any:
    """An intrinsic `(loop, address, count, arguments)` that runs `work(worker, *arguments)` for each worker.

    `loop` is the address of `each_worker`, or 0 to stay in this thread. `work` is called at its `address`,
    since linking it in would compile it again.
    """

    @intrinsic
    def share_out(typing: Any, loop: Any, address: Any, count: Any, arguments: Any) -> Any:
        wanted = _types_for(work, arguments)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            loop, address, count, given = values
            packed = cgutils.make_anonymous_struct(builder, [address, given])
            body = ir.Function(builder.module, _procedure(2), builder.module.get_unique_name("one_worker"))
            body.linkage, within = "internal", ir.IRBuilder(body.append_basic_block())
            loaded = within.load(within.inttoptr(body.args[1], packed.type.as_pointer()))
            address, given = cgutils.unpack_tuple(within, loaded, 2)
            unpacked = body.args[0], *cgutils.unpack_tuple(within, given, len(arguments))
            if inspect.getfullargspec(work.py_func).varargs:  # numba passes those as one tuple.
                named = len(wanted) - 1
                unpacked = *unpacked[:named], context.make_tuple(within, wanted[-1], unpacked[named:])
            callee = within.inttoptr(
                address, context.call_conv.get_function_type(types.none, wanted).as_pointer()
            )
            context.call_conv.call_function(within, callee, types.none, wanted, unpacked)
            within.ret_void()

            place = builder.ptrtoint(cgutils.alloca_once_value(builder, packed), _WORD)
            with builder.if_else(cgutils.is_null(builder, loop)) as (alone, together):
                with alone, cgutils.for_range(builder, count) as worker:
                    builder.call(body, [worker.index, place])
                with together:
                    _call(builder, loop, count, builder.ptrtoint(body, _WORD), place)

        return types.none(*[types.int64] * 3, arguments), generate

    return share_out
