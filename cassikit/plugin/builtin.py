"""What the core itself registers, through the same hooks as any plugin."""

from cassikit.operators.single import SingleDisperser
from cassikit.plugin.hooks import Factories, hookimpl


@hookimpl
def cassikit_operators() -> Factories:
    return {"single-disperser": SingleDisperser}
