"""What an operator's subclass gets for free, and what it must not inherit."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from cassikit.errors import CassiError
from cassikit.operators.solvers import iterative_solver


def inherit_safely(cls: type) -> None:
    """Replace what a parent derived from an older `forward`, and add the checks to the class's methods."""

    def age(name: str) -> int:
        return next(depth for depth, parent in enumerate(cls.__mro__) if name in vars(parent))

    newest = min(age("forward"), age("disperse"))
    for name, general in _FOR_ANY_FORWARD.items():
        if age(name) > newest:
            setattr(cls, name, general)
    for name in _CHECKED.keys() & vars(cls).keys():
        setattr(cls, name, _checked(vars(cls)[name], _CHECKED[name]))


def _checked(method: Callable[..., Tensor], check: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return wraps(method)(lambda *arguments, **named: check(method, *arguments, **named))


def _forward(method: Callable[..., Tensor], operator: Any, cube: Tensor) -> Tensor:
    operator.check_cube(cube)
    return operator.keep_valid(method(operator, cube))


def _adjoint(method: Callable[..., Tensor], operator: Any, frame: Tensor) -> Tensor:
    operator.check_frame(frame)
    return method(operator, operator.keep_valid(frame))


def _diagonal(method: Callable[..., Tensor], operator: Any, *weights: Any, **named: Any) -> Tensor:
    return operator.keep_valid(method(operator, *weights, **named))


def _adjoint_by_autograd(operator: Any, frame: Tensor) -> Tensor:
    cube = frame.new_zeros(len(frame), operator.bands, *operator.scene_shape)
    return torch.func.vjp(operator, cube)[1](frame)[0]


def _unknown_diagonal(operator: Any, weights: Tensor | None = None) -> Tensor:
    raise CassiError(
        f"{type(operator).__name__} has its own `forward`, so it needs its own `gram_diagonal` too. "
        "Write that, or build the camera from ck.Operator's parts."
    )


_CHECKED: dict[str, Callable[..., Tensor]] = {
    "forward": _forward,
    "adjoint": _adjoint,
    "gram_diagonal": _diagonal,
}
_FOR_ANY_FORWARD: dict[str, Callable[..., Any]] = {
    "adjoint": _adjoint_by_autograd,
    "gram_diagonal": _unknown_diagonal,
    "solver": iterative_solver,
    "taps": lambda operator: None,
    "widened": lambda operator: operator,
    "rows": lambda operator, rows: None,
}
