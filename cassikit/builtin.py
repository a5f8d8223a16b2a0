"""What the core itself registers, through the same hooks as any plugin."""

from cassikit.hooks import Factories, hookimpl
from cassikit.operators.single import SingleDisperser


@hookimpl
def cassikit_operators() -> Factories:
    return {"single-disperser": SingleDisperser}
