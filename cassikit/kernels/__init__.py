"""Fused kernels, compiled on first use and cached on disk: by numba for the CPU, and by Triton for a GPU.

A few lines of torch define each operation, and `accelerated` names the `Kernel` that may stand in for them.
The torch form takes every call that the kernel does not, so all errors and all broadcasting are torch's.
"""

import logging
import os
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

logger = logging.getLogger(__name__)


#: Where the GPU's kernels run. Triton's interpreter rehearses them on the CPU.
GPU = "cpu" if os.environ.get("TRITON_INTERPRET") == "1" else "cuda"

_enabled = ContextVar("kernels_enabled", default=True)
# The kernels loaded so far, by name. One that failed to compile is None.
_loaded: dict[str, type[Kernel] | None] = {}


class CompilationError(Exception):
    """numba or Triton could not be loaded, or could not compile a kernel."""


class Unsupported(Exception):
    """A kernel leaves this call to the torch form."""


class Kernel:
    """The one entry to an operation's compiled code. Each call has its own instance.

    Attributes:
        forward: takes the torch form's arguments, and must `check` them, as compiled code checks no bounds.
        backward: takes the results' gradients and those arguments, and returns the leading ones' gradients.
            Without it, the kernel is for inference alone.
        needs: in `backward`, which arguments need a gradient.
        residual: the position of an argument that is only added. Training does not keep it for `backward`.
    """

    forward: Callable[..., Any]
    backward: Callable[..., Sequence[Tensor | None]]
    needs: Sequence[bool]
    residual: int | None = None


def usable(*tensors: Tensor) -> bool:
    """Whether kernels are on, and these are ordinary float32 tensors on the CPU."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    return (
        _enabled.get()
        and os.environ.get("CASSIKIT_KERNELS") != "0"
        and not torch._C._are_functorch_transforms_active()
        and forward_ad._current_level < 0
        and all(map(_ordinary, tensors))
    )


def require(condition: object) -> None:
    if not condition:
        raise Unsupported


def check(
    tensor: Tensor | None,
    *shape: int | tuple[int, ...] | None,
    dtype: Any = torch.float32,
    device: str = "cpu",
) -> Any:
    """Require a tensor, if given, to have values and this shape. A size is a number, a choice or None."""
    if tensor is None:
        return None
    require(_ordinary(tensor, dtype, device) and tensor.ndim == len(shape) and tensor.numel())
    for size, wanted in zip(tensor.shape, shape, strict=True):
        require(wanted is None or size == wanted or (isinstance(wanted, tuple) and size in wanted))
    return tensor.shape


def _ordinary(tensor: Any, dtype: torch.dtype = torch.float32, device: str = "cpu") -> bool:
    plain = type(tensor) in (Tensor, nn.Parameter)
    there = plain and (tensor.is_cpu if device == "cpu" else tensor.is_cuda)
    return there and tensor.dtype == dtype and tensor.layout == torch.strided


@contextmanager
def disabled() -> Iterator[None]:
    """Run plain torch alone within this block, for example to count operations."""
    token = _enabled.set(False)
    try:
        yield
    finally:
        _enabled.reset(token)


def accelerated[Operation: Callable[..., Any]](
    name: str, on_gpu: str | None = None
) -> Callable[[Operation], Operation]:
    """Let the kernel `module:Class` stand in for a function of positional arguments.

    `on_gpu` names the kernel for tensors on a GPU. Modules are slow to load, so that waits for their use.
    """

    def decorate(torch_form: Operation) -> Operation:
        @wraps(torch_form)
        def operation(*arguments: Any) -> Any:
            if on_gpu and usable() and any(_ordinary(argument, device=GPU) for argument in arguments):
                with _falling_back(on_gpu):
                    return _run(on_gpu, torch_form, arguments)
            elif usable() and any(map(_ordinary, arguments)):
                with _falling_back(name):
                    return _run(name, torch_form, arguments)
            return torch_form(*arguments)

        return cast(Operation, operation)

    return decorate


def _run(name: str, torch_form: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    if name not in _loaded:
        try:
            _loaded[name] = pkgutil.resolve_name(name)
        except Exception as error:
            raise CompilationError(error) from error
    if (entry := _loaded[name]) is None:
        raise Unsupported
    if torch.is_grad_enabled() and any(isinstance(a, Tensor) and a.requires_grad for a in arguments):
        require(hasattr(entry, "backward"))
        return _Differentiable.apply((name, entry(), torch_form), *arguments)
    return entry().forward(*arguments)


@contextmanager
def _falling_back(name: str) -> Iterator[None]:
    try:
        yield
    except Unsupported:
        pass
    except CompilationError as error:
        _loaded[name] = None
        logger.warning("The kernel %s did not compile, so slower torch code runs instead: %s", name, error)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, operation: tuple[str, Kernel, Any], *arguments: Any) -> Any:
        kernel = operation[1]
        kept = [None if index == kernel.residual else a for index, a in enumerate(arguments)]
        ctx.save_for_backward(*(a if isinstance(a, Tensor) else None for a in kept))
        ctx.operation, ctx.constants = operation, [None if isinstance(a, Tensor) else a for a in kept]
        result = kernel.forward(*arguments)
        # Autograd would forbid changing a view in place.
        return result.detach() if isinstance(result, Tensor) else tuple(part.detach() for part in result)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        name, kernel, torch_form = ctx.operation
        arguments = [c if t is None else t for t, c in zip(ctx.saved_tensors, ctx.constants, strict=True)]
        kernel.needs, found = ctx.needs_input_grad[1:], None
        # With gradients on, the caller wants a second derivative, which only the torch form has.
        ordinary = all(_ordinary(grad, device=grad.device.type) for grad in grads)
        if _loaded[name] and usable() and ordinary and not torch.is_grad_enabled():
            with _falling_back(name):
                found = dict(enumerate(kernel.backward(*grads, *arguments)))
        if found is None:
            found = _torch_gradients(torch_form, arguments, kernel.needs, grads)
        found[kernel.residual] = grads[0]
        return None, *(found[index] if need else None for index, need in enumerate(kernel.needs))


def _torch_gradients(
    torch_form: Callable[..., Any], arguments: list[Any], needs: Sequence[bool], grads: Sequence[Tensor]
) -> dict[Any, Tensor | None]:
    """The gradients by the arguments' positions, from running the torch form again."""
    with torch.enable_grad(), torch.autocast(grads[0].device.type, enabled=False), disabled():
        # Views keep apart two arguments that are one tensor.
        inputs = {i: a.view_as(a) for i, a in enumerate(arguments) if needs[i] and a is not None}
        if not inputs:
            return {}
        result = torch_form(*(inputs.get(index, a) for index, a in enumerate(arguments)))
    found = torch.autograd.grad(result, list(inputs.values()), grads, create_graph=torch.is_grad_enabled())
    return dict(zip(inputs, found, strict=True))
