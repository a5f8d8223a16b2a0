"""The cameras that measure training patches."""

import copy
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from cassikit.data.random_spectra import random_lamp, random_side_curves
from cassikit.errors import CassiError
from cassikit.methods.method import kind_of
from cassikit.operators.base import Operator
from cassikit.operators.masks import generate_mask
from cassikit.operators.noise import Noise
from cassikit.operators.single import SingleDisperser
from cassikit.operators.stack import Stack
from cassikit.training.physics import Measured, per_band, with_noise, with_real_optics

# The range over which `any_camera` draws, and the wavelengths at which it keeps scenes.
ANY_BANDS = (4, 128)
ANY_STEP = (0.5, 4)
WIDEST_SPREAD = 126
FEWEST_ROWS = 16
ANY_GRID = tuple(float(wavelength) for wavelength in range(400, 701, 10))
#: The share of its batches for each kind of camera.
KINDS = {"single": 0.78, "dual": 0.05, "shots": 0.08, "side": 0.09}
#: The share of its batches with a lamp that the camera knows, and with light that it knows to be flat.
KNOWN_LIGHT, KNOWN_FLAT = 0.06, 0.4
#: Of the others, the share with a lamp that it does not know.
UNKNOWN_LIGHT = 0.4
#: The share with rough optics and noise, with good optics and noise, and with noise alone.
ROUGH_OPTICS, REAL_OPTICS, NOISE_ALONE = 0.14, 0.03, 0.18
#: The share that is as in a lab with a white target, in place of those: a known lamp, real optics and noise.
LAB = 0.2
#: The share of the batches with dead pixels, for any camera or any mask.
DEAD_PIXELS = 0.08
#: The patches of a larger batch share this many masks.
MOST_MASKS = 6


class Cameras:
    """Draws patch-sized cameras like `camera`, whose longer wavelengths move right.

    Only a single disperser can be cut to a patch. Any other camera gives strips of rows, or stays whole.

    Args:
        own_mask: cut masks from the camera's own. Otherwise they are generated, in many styles, and some
            batches have dead pixels.
        any_camera: also draw the kind of camera, its bands, step and wavelengths, the lamp, the faults of
            real optics, noise and dead pixels, each in some batches.
    """

    def __init__(self, camera: Operator, noise: Noise | None, own_mask: bool, any_camera: bool) -> None:
        self.camera, self.noise, self.cuts_patches = camera, noise, type(camera) is SingleDisperser
        if any_camera and not self.cuts_patches:
            raise CassiError("--any-camera varies a single disperser. Leave it out to train for this camera.")
        self.own_mask, self.any_camera = own_mask, any_camera
        # Cameras are made and checked on the CPU, since each check would wait for a GPU.
        self._on_cpu = camera if camera.mask.is_cpu else copy.deepcopy(camera).cpu()

    def draw(
        self, rng: np.random.Generator, batch: int, height: int, width: int, wrap: bool,
        design: np.random.Generator | None = None,
    ) -> Operator:  # fmt: skip
        """`design` draws all that shapes a method's work on the camera, and `rng` its masks and curves."""
        whole, device, design = self._on_cpu, self.camera.mask.device, design or rng
        if not self.cuts_patches:
            rows = min(max(FEWEST_ROWS, height * width // whole.scene_shape[1]), whole.scene_shape[0])
            top = int(rng.integers(whole.scene_shape[0] - rows + 1))
            return self.camera.rows(slice(top, top + rows)) or self.camera
        assert isinstance(whole, SingleDisperser)
        shifts, wavelengths, gain = whole.shifts.tolist(), whole.wavelengths, whole.gain
        if self.any_camera and design.random() < 0.35:
            (shifts, wavelengths), gain = _any_geometry(design), None
        is_lab = self.any_camera and design.random() < LAB
        if is_lab or (self.any_camera and design.random() < KNOWN_LIGHT):
            light = random_lamp(rng, len(shifts)) ** rng.uniform(0.3, 1)
            gain = torch.from_numpy(light / light.max()).to(whole.mask)

        def masks(width: int, generated: bool = False) -> Tensor:
            distinct = [self._mask(rng, height, width, generated) for _ in range(min(batch, MOST_MASKS))]
            return torch.stack([distinct[index % len(distinct)] for index in range(batch)]).to(whole.mask)

        def disperser() -> SingleDisperser:
            return SingleDisperser(
                masks(width), len(shifts), shifts=shifts, gain=gain, wavelengths=wavelengths, wrap=wrap
            ).to(device, non_blocking=True)

        kind = design.choice(list(KINDS), p=list(KINDS.values())) if self.any_camera else "single"
        drawn: Operator = disperser()
        if kind == "dual":  # Each band meets its own part of a longer mask.
            parts = drawn.align(masks(drawn.frame_shape[1], True).to(device, non_blocking=True))
            drawn = Operator(parts, len(shifts), gain=drawn.gain, wavelengths=wavelengths)
        drawn.lamp_known = is_lab or (self.any_camera and gain is None and design.random() < KNOWN_FLAT)
        if kind == "shots":
            drawn = Stack(drawn, *(disperser() for _ in range(design.choice([2, 2, 2, 3, 4, 4, 8]) - 1)))
        elif kind == "side":
            curves = torch.from_numpy(random_side_curves(rng, len(shifts), int(design.choice([1, 3])))).to(
                whole.mask
            )
            clear = whole.mask.new_ones(height, width)
            curves = curves if gain is None else curves * gain
            sides = (Operator(clear, len(shifts), gain=curve) for curve in curves)
            drawn = Stack(drawn, *(side.to(device, non_blocking=True) for side in sides))
        if (self.any_camera or not self.own_mask) and design.random() < DEAD_PIXELS:
            valid = rng.random((batch, *drawn.frame_shape)) > rng.uniform(0, 0.08)
            drawn = drawn.replace(valid=torch.from_numpy(valid).to(whole.mask))
        return drawn.to(device, non_blocking=True)

    def measure(self, rng: np.random.Generator, cubes: Tensor, camera: Operator) -> Measured:
        """The frames of these cubes, the camera that the method is told of, and the cubes to be learned."""
        if not self.any_camera:
            return self.noise(camera(cubes)) if self.noise else camera(cubes), camera, cubes
        _, first = camera.measurements(cubes.new_empty(0, *camera.frame_shape))[0]
        is_lab = first.lamp_known and first.gain is not None
        if not first.lamp_known and rng.random() < UNKNOWN_LIGHT:
            cubes = cubes * per_band(random_lamp(rng, camera.bands), cubes)
        choice = 0 if is_lab else rng.random()
        if choice < REAL_OPTICS + ROUGH_OPTICS:
            frames, camera, cubes = with_real_optics(rng, cubes, camera, rough=choice >= REAL_OPTICS)
        else:
            frames = camera(cubes)
        if self.noise:
            frames = self.noise(frames)
        elif choice < REAL_OPTICS + ROUGH_OPTICS + NOISE_ALONE:
            frames = with_noise(rng, frames, camera)
        return frames, camera, cubes

    def kinds(self) -> list[str]:
        """The kinds of exposure that are drawn."""
        exposures = self.camera.measurements(self.camera.mask.new_empty(0, *self.camera.frame_shape))
        return list(KINDS) if self.any_camera else sorted({kind_of(camera) for _, camera in exposures})

    def ranges(self) -> dict[str, list[float]]:
        """The lowest and highest band count, step and wavelength that are drawn."""
        camera = self.camera
        drawn: dict[str, Sequence[float]] = {
            "bands": [camera.bands],
            "step": [camera.step or 0],
            "wavelengths": list(camera.wavelengths),
        }
        wider: dict[str, Sequence[float]] = (
            {"bands": ANY_BANDS, "step": ANY_STEP, "wavelengths": ANY_GRID} if self.any_camera else {}
        )
        return {
            name: [pick([*values, *wider.get(name, ())]) for pick in (min, max)]
            for name, values in drawn.items()
        }

    def _mask(self, rng: np.random.Generator, height: int, width: int, generated: bool = False) -> Tensor:
        """One `(1 or B, H, W)` mask."""
        if self.own_mask and not generated:
            top, left = rng.integers(np.array(self.camera.scene_shape) - (height, width) + 1)
            return self._on_cpu.plain_masks[0, :, top : top + height, left : left + width]
        style = rng.random()
        if style < 0.25:
            feature = int(rng.choice([1, 1, 1, 2, 2, 3]))
            mask = generate_mask(height + 2, width + 2, rng, feature=feature, blur=0, leak=0, unevenness=0)
        else:
            usual = style < 0.75
            mask = generate_mask(
                height + 2,
                width + 2,
                rng,
                open_share=rng.uniform(0.45, 0.58) if usual else rng.uniform(0.25, 0.7),
                feature=rng.uniform(1.9, 2.5) if usual else rng.uniform(1, 4),
                blur=rng.uniform(0.3, 0.75),
                leak=rng.uniform(0, 0.05 if usual else 0.15),
                unevenness=rng.uniform(0, 0.1 if usual else 0.4),
                exposure=rng.uniform(0.9, 1.5),
            )
        top, left = rng.integers(3, size=2)
        return torch.from_numpy(mask)[None, top : top + height, left : left + width]


def _any_geometry(rng: np.random.Generator) -> tuple[list[float], tuple[float, ...]]:
    """Shifts and wavelengths. Few bands are drawn more often than many, which cost more."""
    bands = round(math.exp(rng.triangular(*np.log([ANY_BANDS[0], 24, ANY_BANDS[1]]))))
    is_whole = rng.random() < 0.6
    step = float(rng.choice([1, 1, 2, 2, 3, 4])) if is_whole else math.exp(rng.uniform(*np.log(ANY_STEP)))
    step = min(step, WIDEST_SPREAD // bands)
    if rng.random() < 0.75:
        span = min(rng.uniform(100, 340), ANY_GRID[-1] - ANY_GRID[0])
        first = rng.uniform(ANY_GRID[0], ANY_GRID[-1] - span)
    else:
        first, span = float(rng.choice([rng.uniform(380, 480), rng.uniform(480, 900)])), rng.uniform(200, 600)
    return (step * np.arange(bands)).tolist(), tuple(np.linspace(first, first + span, bands))
