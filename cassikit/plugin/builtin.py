"""What the core itself registers, through the same hooks as any plugin."""

from cassikit import losses
from cassikit.operators.single import SingleDisperser
from cassikit.plugin.hooks import Factories, hookimpl


@hookimpl
def cassikit_operators() -> Factories:
    return {"single-disperser": SingleDisperser}


@hookimpl
def cassikit_losses() -> dict[str, losses.Loss]:
    return {
        loss.__name__: loss for loss in (losses.rmse, losses.l1, losses.charbonnier, losses.sam, losses.ssim)
    }
