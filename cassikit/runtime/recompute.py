"""Trading time for memory in training."""

from functools import partial

from torch import nn
from torch.utils.checkpoint import checkpoint

from cassikit.plugin.interfaces import Denoiser


def recompute_denoisers(method: nn.Module) -> None:
    """Have each stage keep only its denoiser's inputs, and run it again in the backward pass."""
    for module in method.modules():
        if isinstance(module, Denoiser):
            module.forward = partial(checkpoint, module.forward, use_reentrant=False)  # type: ignore[method-assign]
