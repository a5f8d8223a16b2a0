"""One check, and the comparison that checks share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

from cassikit.runtime.state import seeded


@dataclass(frozen=True)
class Check:
    """Call it to run it. It is seeded, and leaves the random state as it was."""

    subject: str
    aspect: str
    run: Callable[[], None]

    def __call__(self) -> None:
        with seeded(0):
            self.run()

    def __str__(self) -> str:
        return f"{self.subject}: {self.aspect}"


def checks_of(subject: str, tests: Iterable[Callable[[Any], None]], argument: Any) -> list[Check]:
    """A check for each test, named after it."""
    return [Check(subject, test.__name__.replace("_", " "), partial(test, argument)) for test in tests]


def name_of(component: str | Callable[..., Any]) -> str:
    return component if isinstance(component, str) else getattr(component, "__name__", "unnamed")


def require(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def require_close(actual: Tensor, expected: Tensor, tolerance: float, message: str) -> None:
    """The norm of the difference must be within `tolerance` of the expected norm."""
    shapes = f"The shapes are {tuple(actual.shape)} and {tuple(expected.shape)}."
    require(actual.shape == expected.shape, f"{message} {shapes}")
    error = float((actual - expected).detach().norm() / expected.detach().norm().clamp_min(1e-30))
    require(error <= tolerance, f"{message} The relative difference is {error:.1e}.")
