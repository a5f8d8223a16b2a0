"""Linear solvers for `A Aᵀ + μI`, and the precision that they need."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

if TYPE_CHECKING:
    from cassikit.operators.base import Operator

Solver = Callable[[Tensor], Tensor]

#: On a GPU, the steps between checks on a solve that runs to rounding error. Each check waits for the device.
CHECK_EVERY = 32


@contextmanager
def true_fp32() -> Iterator[None]:
    """Keep all the bits of float32 matrix products in this block or function, even if TF32 is turned on.

    Autocast is left as it is. A backward pass is covered only if it runs within the block.
    """
    backends = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before = [] if torch.compiler.is_compiling() else [backend.fp32_precision for backend in backends]
    if all(setting in ("none", "ieee") for setting in before):
        yield
        return
    # torch has an older switch too, and refuses to read either while the two disagree.
    for backend in backends:
        backend.fp32_precision = "ieee"
    older = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(older)
        for backend, setting in zip(backends, before, strict=True):
            backend.fp32_precision = setting


@contextmanager
def full_precision(like: Tensor) -> Iterator[None]:
    """Compute on this tensor's device with neither autocast nor TF32, as a solver needs."""
    with torch.autocast(like.device.type, enabled=False), true_fp32():
        yield


def has_float64(device: torch.device) -> bool:
    """Apple's GPUs, among others, have none."""
    return device.type in ("cpu", "cuda")


def as_float64(values: Tensor) -> Tensor:
    """The values in float64, on the CPU if their own device lacks it."""
    return (values if has_float64(values.device) else values.cpu()).double()


def diagonal_solver(diagonal: Tensor) -> Solver:
    """A solver of a diagonal system. An unknown with an empty equation comes out as 0."""
    diagonal = diagonal.masked_fill(diagonal == 0, torch.inf)
    return lambda frame: frame / diagonal


def tridiagonal_solver(diagonal: Tensor, upper: Tensor) -> Solver:
    """A solver of symmetric tridiagonal systems along the last axis, by parallel cyclic reduction.

    Each round removes the coupling at one distance and leaves one at twice that distance, so a row
    takes log₂(length) whole-tensor steps. An unknown with an empty equation comes out as 0.
    """
    # The reduction runs in float64, where a ridge far below float32's rounding keeps the pivots of a
    # singular system above 0.
    dtype, device = diagonal.dtype, diagonal.device
    diagonal, upper = as_float64(diagonal) * (1 + 1e-11), as_float64(upper)

    def invert(pivots: Tensor) -> Tensor:
        return 1 / pivots.masked_fill(pivots <= 0, torch.inf)

    rounds = []
    for power in range((diagonal.shape[-1] - 1).bit_length()):
        distance, inverse = 2**power, invert(diagonal)
        from_next, from_previous = upper * inverse[..., distance:], upper * inverse[..., :-distance]
        diagonal = diagonal - _place(from_next * upper, from_previous * upper, distance)
        upper = -from_next[..., :-distance] * upper[..., distance:]
        rounds.append((distance, from_next, from_previous))
    inverse = invert(diagonal)

    def solve(rhs: Tensor) -> Tensor:
        rhs = as_float64(rhs)
        for distance, from_next, from_previous in rounds:
            rhs = rhs - _place(
                from_next * rhs[..., distance:], from_previous * rhs[..., :-distance], distance
            )
        return (rhs * inverse).to(dtype).to(device)

    return solve


def _place(head: Tensor, tail: Tensor, distance: int) -> Tensor:
    """The sum of two rows that are `distance` short, one set at the start and one at the end."""
    return F.pad(head, (0, distance)) + F.pad(tail, (distance, 0))


@true_fp32()
def conjugate_gradient(
    apply: Callable[[Tensor], Tensor],
    frame: Tensor,
    precondition: Solver,
    *,
    iterations: int = 200,
    tolerance: float = 0.0,
    reorthogonalise: bool = False,
) -> Tensor:
    """Solve a positive semi-definite system for each frame of a batch.

    Args:
        apply: the system's matrix, as a function from frames to frames.
        frame: the right-hand sides, `(N, rows, columns)`.
        precondition: a cheap approximation of the solution.
        iterations: the most steps to take.
        tolerance: stop once the residual has fallen to this share of its start, or to rounding error.
        reorthogonalise: keep the residuals orthogonal, as they are in theory. A solve that is cut short then
            does not depend on rounding.

    Returns:
        The z for which `apply(z)` is the frame.
    """

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum((1, 2), keepdim=True)

    residual, direction = frame, precondition(frame)
    solution, earlier = torch.zeros_like(direction), torch.zeros_like(direction).flatten(1)[:, None][:, :0]
    energy = dot(residual, direction)
    enough = energy.detach() * max(tolerance, 8 * torch.finfo(frame.dtype).eps) ** 2
    interval = 1 if frame.is_cpu or tolerance else CHECK_EVERY
    for step in range(1, iterations + 1):
        running = energy > enough
        if step % interval == 0 and not torch.compiler.is_compiling() and not running.any():
            break
        previous = torch.where(running, energy, 1)
        if reorthogonalise:
            earlier = torch.cat([earlier, (residual * previous.rsqrt()).flatten(1)[:, None]], 1)
        image = apply(direction)
        length = running * energy / torch.where(running, dot(direction, image), 1)
        solution, residual = solution + length * direction, residual - length * image
        if reorthogonalise:
            overlap = precondition(residual).flatten(1)[:, None] @ earlier.mT
            residual = residual - (overlap @ earlier).view_as(residual)
        conditioned = precondition(residual)
        energy = dot(residual, conditioned)
        direction = conditioned + running * energy / previous * direction
    return solution


def iterative_solver(operator: Operator, mu: Tensor | float = 0.0) -> Solver:
    """A `solver` for any operator, by conjugate gradients."""
    precondition = diagonal_solver(operator.gram_diagonal() + mu)
    return lambda frame: conjugate_gradient(
        lambda z: operator(operator.adjoint(z)) + mu * z, frame, precondition
    )
