"""A method: a reconstructor with its spec, taking frames of any brightness and direction."""

import hashlib
from typing import Any

import torch
from torch import Tensor, nn

from cassikit.errors import CassiError
from cassikit.interfaces import Reconstructor
from cassikit.operators.base import Operator
from cassikit.spec import Spec

# The typical value of a lit pixel in a cube that runs from 0 to 1.
TYPICAL_VALUE = 0.25


class Method(nn.Module):
    """`method(y, operator)` turns frames `(N, H, W')` into cubes `(N, B, H, W)` in the same units.

    Attributes:
        spec: the full spec, with every default filled in.
        card: how the weights were made. `mask_sha256` and `wavelengths` name their camera.
        weights_sha256: the hash of the weights file, if one was loaded.
    """

    def __init__(self, spec: Spec, network: Reconstructor) -> None:
        super().__init__()
        self.spec = spec
        self.network = network
        self.card: dict[str, Any] = {}
        self.weights_sha256: str | None = None

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def learned(self) -> bool:
        return next(self.parameters(), None) is not None

    def forward(self, y: Tensor, operator: Operator, level: Tensor | None = None) -> Tensor:
        """Reconstruct. `level`, `(N, 1, 1)`, is the cube value that the network is to see as 1."""
        operator.check_frame(y)
        if reason := self.misfit(operator):
            raise CassiError(f"{self.name} does not fit this camera: {reason}.")
        upright, y = operator.upright(), operator.turn(operator.keep_valid(y))
        if self.spec.scaling == "auto":
            level = self.level(y, upright) if level is None else level
            gain = _weighted_mean(upright.masks.detach()).clamp_min(torch.finfo(y.dtype).tiny)
            upright, y = upright.scaled(1 / gain[:, None]), y / gain
        if level is None:
            return operator.turn_back(self.network(y, upright))
        cube = self.network(y / torch.where(level > 0, level, 1), upright)
        return operator.turn_back(cube * level[:, None])

    def level(self, y: Tensor, operator: Operator) -> Tensor:
        """The `level` that brings frames of unknown units into the network's range."""
        y = operator.keep_valid(y.detach())
        if self.spec.scaling == "fixed":
            return y.amax((1, 2), keepdim=True) * 2 / (operator.bands * self.spec.peak)
        transmission = operator.masks.detach().mean((1, 2, 3))[:, None, None]
        return _weighted_mean(y) / (operator.bands * TYPICAL_VALUE * transmission).clamp_min(1e-30)

    def misfit(self, operator: Operator) -> str | None:
        """Why this method cannot run on that camera, with the remedy; else `None`."""
        if self.learned and not self.network.any_bands and operator.bands != self.spec.bands:
            return (
                f"it was built for {self.spec.bands} bands, not {operator.bands}. Choose another method, or "
                f"run: cassikit train --method {self.name} --bands {operator.bands} --data DIR --out RUN"
            )
        trained_on = None if self.network.reads_mask else self.card.get("mask_sha256")
        if trained_on and trained_on != mask_digest(operator):
            return (
                "it never reads the mask, and its weights were trained for another. Fine-tune them: "
                "cassikit train --weights FILE --mask MASK --data DIR --out RUN"
            )
        return self.network.misfit(operator.upright())


def mask_digest(operator: Operator) -> str:
    """A hash that identifies the camera's mask, to 8 bits of its peak."""
    masks = operator.upright().masks.detach().float()
    levels = (masks / masks.max() * 255).round().to(torch.int16).cpu().contiguous()
    return hashlib.sha256(repr(tuple(levels.shape)).encode() + levels.numpy().tobytes()).hexdigest()


def _weighted_mean(images: Tensor) -> Tensor:
    """`Σx² / Σ|x|` per image, as `(N, 1, 1)`: the level of its lit parts, however much of it is dark."""
    values = images.abs().flatten(1)
    weights = values / values.sum(1, keepdim=True).clamp_min(torch.finfo(values.dtype).tiny)
    return (values * weights).sum(1)[:, None, None]
