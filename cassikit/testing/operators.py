"""Checks of operators."""

from collections.abc import Callable

import torch
from torch import Tensor

from cassikit.errors import CassiError
from cassikit.operators.base import Operator
from cassikit.plugin.registry import get_registry
from cassikit.testing.check import Check, checks_of, name_of, require, require_close

Make = Callable[..., Operator]


def operator_checks(operator: str | Make) -> list[Check]:
    """The checks of a registered operator, or of anything that makes one from `(mask, bands)`."""
    make = get_registry().get("operator", operator) if isinstance(operator, str) else operator
    tests = (shapes, odd_sizes, adjoint, batch_independence, gradients, gram_matrix)
    return checks_of(f"operator {name_of(operator)}", tests, make)


def check_adjoint(operator: Operator, tolerance: float = 1e-5) -> None:
    """Require `⟨A x, y⟩ = ⟨x, Aᵀ y⟩` for random x and y, relative to `‖A x‖ ‖y‖`."""
    cube = torch.randn(2, operator.bands, *operator.scene_shape).to(operator.mask)
    frame = torch.randn(2, *operator.frame_shape).to(operator.mask)
    with torch.no_grad():
        measured, spread = operator(cube).double(), operator.adjoint(frame).double()
    error = ((measured * frame).sum() - (cube * spread).sum()).abs() / (measured.norm() * frame.norm())
    require(
        error <= tolerance, f"`adjoint` is not the adjoint of `forward`: the relative error is {error:.1e}."
    )


def _example(make: Make, height: int = 8, width: int = 12, bands: int = 4) -> tuple[Operator, Tensor, Tensor]:
    """An operator, two cubes, and its mask. One that refuses a single mask is given two, as two shots."""
    masks = (0.1 + 0.9 * torch.rand(2, height, width)).requires_grad_()
    try:
        operator = make(masks[0], bands)
    except CassiError:
        operator = make(masks, bands)
    return operator, torch.rand(2, bands, *operator.scene_shape), masks


def shapes(make: Make, *size: int) -> None:
    operator, cube, _ = _example(make, *size)
    frame = operator(cube)
    expected = (2, *operator.frame_shape)
    require(
        frame.shape == expected, f"The frame is {tuple(frame.shape)}, but `frame_shape` gives {expected}."
    )
    require(operator.adjoint(frame).shape == cube.shape, "`adjoint` does not give the cube's shape.")
    planes = operator.disperse(cube)
    require(planes.shape[2:] == frame.shape[1:], "`disperse` does not give planes of the frame's size.")
    require(operator.align(planes).shape == cube.shape, "`align` does not give the cube's shape.")


def odd_sizes(make: Make) -> None:
    shapes(make, 7, 11, 3)
    check_adjoint(_example(make, 7, 11, 3)[0])


def adjoint(make: Make) -> None:
    check_adjoint(_example(make)[0])


def batch_independence(make: Make) -> None:
    operator, cube, _ = _example(make)
    frame = operator(cube)
    require_close(operator(cube[1:]), frame[1:], 1e-5, "A frame depends on the rest of its batch.")
    require_close(
        operator.adjoint(frame[1:]), operator.adjoint(frame)[1:], 1e-5, "`adjoint` mixes the batch."
    )


def gradients(make: Make) -> None:
    operator, cube, mask = _example(make)
    frame = operator(cube.requires_grad_())
    require(frame.requires_grad, "The frame is cut off from autograd.")
    frame.backward(weights := torch.randn_like(frame))
    for name, gradient in (("cube", cube.grad), ("mask", mask.grad)):
        require(gradient is not None and gradient.any(), f"No gradient reaches the {name}.")
    assert cube.grad is not None
    require_close(cube.grad, operator.adjoint(weights), 1e-5, "The gradient in the cube is not `adjoint`.")


def gram_matrix(make: Make) -> None:
    """`gram_diagonal` and `solve`, against the dense `A Aᵀ`."""
    operator, cube, _ = _example(make, 6, 9, 3)
    frame = operator(cube[:1])
    gram = operator(operator.adjoint(torch.eye(frame.numel()).view(-1, *frame.shape[1:]))).flatten(1)
    diagonal = operator.gram_diagonal().flatten()
    require_close(diagonal, gram.diagonal(), 1e-5, "`gram_diagonal` is not the diagonal of A Aᵀ.")
    solved = torch.linalg.solve(gram + 0.5 * torch.eye(len(gram)), frame.flatten())
    require_close(operator.solve(frame, 0.5).flatten(), solved, 1e-3, "`solve` does not invert A Aᵀ + μI.")
