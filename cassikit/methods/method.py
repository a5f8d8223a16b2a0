"""A method: a reconstructor with its spec, taking frames of any brightness and direction."""

import hashlib
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cassikit.errors import CassiError, unknown
from cassikit.layers.sequential import is_pixelwise, is_side
from cassikit.methods.card import Card
from cassikit.methods.head_start import Pass, head_start
from cassikit.methods.spec import Spec
from cassikit.operators.base import Operator
from cassikit.operators.single import SingleDisperser
from cassikit.plugin.interfaces import Reconstructor

# The typical value of a lit pixel in a cube that runs from 0 to 1.
TYPICAL_VALUE = 0.25
# In a scene under this share of the dispersion wide, few bands overlap, which training never shows.
NARROW = 0.4
EFFORTS = ("fast", "normal", "best")


class Method(nn.Module):
    """`method(y, operator)` turns frames `(N, H, W')` into cubes `(N, B, H, W)` in the same units.

    Attributes:
        spec: the full spec, with every default filled in.
        card: how the weights were made. `mask_sha256`, `wavelengths` and `ranges` name their cameras.
        weights_sha256: the hash of the weights file, if one was loaded.
    """

    def __init__(self, spec: Spec, network: Reconstructor) -> None:
        super().__init__()
        self.spec = spec
        self.network = network
        self.card: Card = {}
        self.weights_sha256: str | None = None

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def learned(self) -> bool:
        return next(self.parameters(), None) is not None

    def forward(
        self,
        y: Tensor,
        operator: Operator,
        level: Tensor | None = None,
        every_stage: bool = False,
        effort: str = "normal",
        with_sigma: bool = False,
    ) -> Tensor:
        """Reconstruct.

        Args:
            level: `(N, 1, 1)`, the cube value that the network is to see as 1.
            every_stage: return each stage's cube, stacked along a new first axis.
            effort: `fast`, `normal` or `best`, where the network tells them apart.
            with_sigma: return the cubes and each value's standard deviation, stacked along a new first axis.
        """
        self.check_request(effort, with_sigma)
        if every_stage and (with_sigma or effort != "normal"):
            raise CassiError(
                "`every_stage` gives the normal effort's cubes alone. Leave out the other options."
            )
        y, upright = self.prepare(y, operator)
        if level is None and self.spec.scaling == "auto":
            level = self.level(y, upright)
        if level is not None:
            y = y / torch.where(level > 0, level, 1)
        with self._pass(y, upright, every_stage) as current:
            if every_stage:
                cube = torch.stack(current.with_earlier(list(self.network.iterates(y, upright))))
            elif with_sigma or effort != "normal":
                cube, sigma = self.network.reconstruct_at(y, upright, effort, with_sigma)
                cube = cube if sigma is None else torch.stack([cube, sigma])
            else:
                cube = self.network(y, upright)
        return operator.turn_back(cube if level is None else cube * level[:, None])

    def supervised(
        self, y: Tensor, operator: Operator, truth: Tensor, stages: int | None, effort: str = "normal"
    ) -> tuple[list[Tensor], Tensor | float]:
        """The network's `supervised`, for patches that are at its own level already."""
        y, operator = self.prepare(y, operator)
        with self._pass(y, operator, True) as current:
            cubes, own = self.network.supervised(y, operator, truth, stages, effort)
        return current.with_earlier(cubes), own

    def _pass(self, y: Tensor, operator: Operator, every_stage: bool) -> AbstractContextManager[Pass]:
        return (
            head_start(self.network, y, operator, every_stage)
            if self.spec.head_start
            else nullcontext(Pass())
        )

    def check_request(self, effort: str, with_sigma: bool) -> None:
        """Refuse an unknown effort, or a σ that this method cannot give."""
        if effort not in EFFORTS:
            raise unknown("effort", effort, EFFORTS)
        if with_sigma and not self.network.gives_sigma:
            raise CassiError(f"{self.name} gives no uncertainty. Choose a method that does.")

    def prepare(self, y: Tensor, operator: Operator) -> tuple[Tensor, Operator]:
        """The frames and the camera as the network takes them: upright, with no gaps, at a usual exposure."""
        operator.check_frame(y)
        if reason := self.misfit(operator):
            raise CassiError(f"{self.name} does not fit this camera: {reason}.")
        upright, y = operator.upright(), operator.turn(operator.keep_valid(y))
        if self.spec.scaling == "auto":
            gain = _weighted_mean(upright.masks.detach()).clamp_min(torch.finfo(y.dtype).tiny)
            upright, y = upright.remasked(lambda mask: mask * (1 / gain[:, None])), y / gain
        return y if upright.valid is None else _fill_gaps(y, upright.valid > 0), upright

    def level(self, y: Tensor, operator: Operator) -> Tensor:
        """The `level` that brings frames of unknown units into the network's range."""
        y, operator = operator.measurements(operator.keep_valid(y.detach()))[0]
        if self.spec.scaling == "fixed":
            return y.abs().amax((1, 2), keepdim=True) * 2 / (operator.bands * self.spec.peak)
        masks = operator.masks.detach()
        # The bands' light adds up, except through a mask of both signs, where it is a random walk.
        walk = (masks.square().mean((1, 2, 3)) / operator.bands).sqrt() * (masks.amin((1, 2, 3)) < 0)
        transmission = masks.mean((1, 2, 3)).abs().maximum(1.25 * walk)[:, None, None]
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

    def untrained_for(self, operator: Operator) -> str | None:
        """How that camera lies outside the range that the weights were trained on; else `None`."""
        ranges = self.card.get("ranges")
        if not ranges:
            return None
        exposures = operator.measurements(operator.mask.new_empty(0, *operator.frame_shape))
        trained, kinds = self.card.get("kinds", ["single"]), [kind_of(camera) for _, camera in exposures]
        if kinds[0] == "side" or not set(kinds) <= set(trained):
            return "it was trained for " + ("other kinds of camera" if trained[1:] else "a single disperser")
        _, operator = exposures[0]
        step = operator.step or 0
        if kinds[0] == "single" and operator.upright().scene_shape[1] < NARROW * step * operator.bands:
            return "it was trained for scenes that are not much narrower than the dispersion"
        if ranges["bands"][0] < ranges["bands"][1]:  # Weights that met many cameras carry over to others.
            return None
        values: dict[str, Any] = {
            "bands": [operator.bands],
            "step": [step],
            "wavelengths": operator.wavelengths,
        }
        for name, (low, high) in ranges.items():
            slack = {"bands": 0, "step": 0.1 * low, "wavelengths": 10}[name]
            if not all(low - slack <= value <= high + slack for value in values[name]):
                return f"it was trained for {name} {low:g}" + (f" to {high:g}" if high > low else "")
        return None


def kind_of(camera: Operator) -> str:
    """What one exposure is, as a card's `kinds` name it."""
    if isinstance(camera, SingleDisperser):
        return "single" if camera.step else "other"
    if is_pixelwise(camera):
        return "side" if is_side(camera) else "dual"
    return "other"


def mask_digest(operator: Operator) -> str:
    """A hash that identifies the camera's mask, to 8 bits of its peak."""
    masks = operator.upright().masks.detach().float()
    levels = (masks / masks.max() * 255).round().to(torch.int16).cpu().contiguous()
    return hashlib.sha256(repr(tuple(levels.shape)).encode() + levels.numpy().tobytes()).hexdigest()


def _fill_gaps(y: Tensor, valid: Tensor) -> Tensor:
    """Interpolate along the rows across dead pixels, since networks that read the frame fail on holes."""
    width = y.shape[-1]
    columns = torch.arange(width, device=y.device).expand_as(y)
    left, right = torch.where(valid, columns, 0), torch.where(valid, columns, width - 1)
    for power in range((width - 1).bit_length()):  # A running maximum and minimum, which ONNX lacks.
        left = left.maximum(F.pad(left, (2**power, -(2**power))))
        right = right.minimum(F.pad(right, (-(2**power), 2**power), value=width - 1))
    share = (columns - left) / (right - left).clamp_min(1)
    return y.gather(-1, left).lerp(y.gather(-1, right), share.to(y))


def _weighted_mean(images: Tensor) -> Tensor:
    """`Σx² / Σ|x|` per image, as `(N, 1, 1)`: the level of its lit parts, however much of it is dark."""
    values = images.abs().flatten(1)
    weights = values / values.sum(1, keepdim=True).clamp_min(torch.finfo(values.dtype).tiny)
    return (values * weights).sum(1)[:, None, None]
