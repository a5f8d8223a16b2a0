"""Linear solvers for `A Aᵀ + μI`."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from cassikit.operators.base import Operator


def tridiagonal_solver(diagonal: Tensor, upper: Tensor) -> Callable[[Tensor], Tensor]:
    """A solver of symmetric tridiagonal systems along the last axis, by parallel cyclic reduction.

    Each round removes the coupling at one distance and leaves one at twice that distance, so a row
    takes log₂(length) whole-tensor steps. An unknown with an empty equation comes out as 0.
    """
    # The reduction runs in float64, where a ridge far below float32's rounding keeps the pivots of a
    # singular system above 0.
    dtype, diagonal, upper = diagonal.dtype, diagonal.double() * (1 + 1e-11), upper.double()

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
        rhs = rhs.double()
        for distance, from_next, from_previous in rounds:
            rhs = rhs - _place(
                from_next * rhs[..., distance:], from_previous * rhs[..., :-distance], distance
            )
        return (rhs * inverse).to(dtype)

    return solve


def _place(head: Tensor, tail: Tensor, distance: int) -> Tensor:
    """The sum of two rows that are `distance` short, one set at the start and one at the end."""
    return F.pad(head, (0, distance)) + F.pad(tail, (distance, 0))


def conjugate_gradient(
    operator: Operator, frame: Tensor, mu: Tensor | float = 0.0, iterations: int = 200
) -> Tensor:
    """`(A Aᵀ + μI)⁻¹ y` for any operator, preconditioned by the diagonal, to rounding error."""
    diagonal = operator.gram_diagonal() + mu
    inverse = 1 / diagonal.masked_fill(diagonal == 0, torch.inf)
    return preconditioned_cg(
        lambda z: operator(operator.adjoint(z)) + mu * z, frame, lambda z: z * inverse, iterations
    )


def preconditioned_cg(
    apply: Callable[[Tensor], Tensor],
    frame: Tensor,
    precondition: Callable[[Tensor], Tensor],
    iterations: int,
) -> Tensor:
    """The z for which `apply(z)` is the frame, by at most so many steps of conjugate gradients."""

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum((1, 2), keepdim=True)

    residual, direction = frame, precondition(frame)
    solution = torch.zeros_like(direction)
    energy = dot(residual, direction)
    enough = energy.detach() * (8 * torch.finfo(frame.dtype).eps) ** 2
    for _ in range(iterations):
        running = energy > enough
        if not torch.compiler.is_compiling() and not running.any():
            break
        image = apply(direction)
        length = running * energy / torch.where(running, dot(direction, image), 1)
        solution = solution + length * direction
        residual = residual - length * image
        conditioned = precondition(residual)
        previous, energy = energy, dot(residual, conditioned)
        direction = conditioned + energy / torch.where(running, previous, 1) * direction
    return solution
