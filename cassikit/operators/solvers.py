"""Linear solvers for `A Aᵀ + μI`."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cassikit.operators.base import Operator


def solve_tridiagonal(diagonal: Tensor, upper: Tensor, rhs: Tensor) -> Tensor:
    """Solve symmetric tridiagonal systems along the last axis, by parallel cyclic reduction.

    Each round removes the coupling at one distance and leaves one at twice that distance, so a row
    takes log₂(length) whole-tensor steps. An unknown whose pivot vanishes comes out as 0.
    """
    floor = diagonal.detach() * (8 * torch.finfo(diagonal.dtype).eps)
    distance = 1
    while True:
        inverse = 1 / diagonal.masked_fill(diagonal <= floor, torch.inf)
        if distance >= rhs.shape[-1]:
            return rhs * inverse
        from_next = upper * inverse[..., distance:]
        from_previous = upper * inverse[..., :-distance]
        head, tail = (0, distance), (distance, 0)
        diagonal = diagonal - F.pad(from_next * upper, head) - F.pad(from_previous * upper, tail)
        rhs = (
            rhs
            - F.pad(from_next * rhs[..., distance:], head)
            - F.pad(from_previous * rhs[..., :-distance], tail)
        )
        upper = -from_next[..., :-distance] * upper[..., distance:]
        distance *= 2


def conjugate_gradient(
    operator: Operator, frame: Tensor, mu: Tensor | float = 0.0, iterations: int = 200
) -> Tensor:
    """`(A Aᵀ + μI)⁻¹ y` for any operator, preconditioned by the diagonal, to rounding error."""

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum((1, 2), keepdim=True)

    diagonal = operator.gram_diagonal() + mu
    inverse = 1 / diagonal.masked_fill(diagonal == 0, torch.inf)
    residual, direction = frame, frame * inverse
    solution = torch.zeros_like(direction)
    energy = dot(residual, direction)
    enough = energy.detach() * (8 * torch.finfo(frame.dtype).eps) ** 2
    for _ in range(iterations):
        running = energy > enough
        if not running.any():
            break
        image = operator(operator.adjoint(direction)) + mu * direction
        length = running * energy / torch.where(running, dot(direction, image), 1)
        solution = solution + length * direction
        residual = residual - length * image
        previous, energy = energy, dot(residual, residual * inverse)
        direction = residual * inverse + energy / torch.where(running, previous, 1) * direction
    return solution
