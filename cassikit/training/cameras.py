"""The cameras that measure training patches."""

import copy
import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cassikit.operators.masks import generate_mask
from cassikit.operators.noise import Noise
from cassikit.operators.single import SingleDisperser

# The range over which `any_camera` draws, and the wavelengths at which it keeps scenes.
ANY_BANDS = (8, 64)
ANY_STEP = (1, 3)
ANY_GRID = tuple(float(wavelength) for wavelength in range(400, 701, 10))


class Cameras:
    """Draws patch-sized cameras like `camera`, whose longer wavelengths move right.

    Args:
        own_mask: cut masks from the camera's own. Otherwise they are generated, in many styles.
        any_camera: in some batches draw the bands, step and wavelengths too; and in some add noise,
            dead pixels and a mask that is slightly off.
    """

    def __init__(
        self, camera: SingleDisperser, noise: Noise | None, own_mask: bool, any_camera: bool
    ) -> None:
        self.camera, self.noise = camera, noise
        self.own_mask, self.any_camera = own_mask, any_camera
        # Cameras are made and checked on the CPU, since each check would wait for a GPU.
        self._on_cpu = camera if camera.mask.is_cpu else copy.deepcopy(camera).cpu()

    def draw(
        self, rng: np.random.Generator, batch: int, height: int, width: int, wrap: bool
    ) -> SingleDisperser:
        whole = self._on_cpu
        shifts, wavelengths, gain = whole.shifts.tolist(), whole.wavelengths, whole.gain
        if self.any_camera and rng.random() < 0.4:
            bands = round(math.exp(rng.uniform(*np.log(ANY_BANDS))))
            step = (
                rng.integers(ANY_STEP[0], ANY_STEP[1] + 1) if rng.random() < 0.5 else rng.uniform(*ANY_STEP)
            )
            span = min(rng.uniform(100, 340), ANY_GRID[-1] - ANY_GRID[0])
            first = rng.uniform(ANY_GRID[0], ANY_GRID[-1] - span)
            shifts, gain = (step * np.arange(bands)).tolist(), None
            wavelengths = tuple(np.linspace(first, first + span, bands))
        masks = torch.stack([self._mask(rng, height, width) for _ in range(batch)]).to(whole.mask)
        drawn = SingleDisperser(
            masks, len(shifts), shifts=shifts, gain=gain, wavelengths=wavelengths, wrap=wrap
        )
        if self.any_camera and rng.random() < 0.1:
            valid = rng.random((batch, *drawn.frame_shape)) > rng.uniform(0, 0.08)
            drawn = drawn.replace(valid=torch.from_numpy(valid).to(masks))
        return drawn.to(self.camera.mask.device)

    def measure(self, rng: np.random.Generator, cubes: Tensor, camera: SingleDisperser) -> Tensor:
        """The frames of these cubes. Noise comes from torch's own generator."""
        choice = rng.random() if self.any_camera else 1
        if choice < 0.16:
            frames = camera.replace(mask=_misaligned(rng, camera.plain_masks), valid=None)(cubes)
            if choice < 0.1:  # A real prism spreads light evenly between the bands.
                beside = F.pad(frames, (1, 1), "replicate")
                frames = frames.lerp((beside[..., :-2] + beside[..., 2:]) / 2, rng.uniform(0.2, 0.55))
        else:
            frames = camera(cubes)
        if self.noise:
            return self.noise(frames)
        if choice < 0.36:
            frames = Noise("shot", rng.uniform(7, 13))(frames)
            if rng.random() < 0.6:
                frames = Noise("gaussian", float(frames.mean().abs()) * 10 ** rng.uniform(-2.5, -1.2))(frames)
        return frames

    def ranges(self) -> dict[str, list[float]]:
        """The lowest and highest band count, step and wavelength that are drawn."""
        camera = self.camera
        drawn: dict[str, Sequence[float]] = {
            "bands": [camera.bands],
            "step": [camera.step],
            "wavelengths": list(camera.wavelengths),
        }
        wider: dict[str, Sequence[float]] = (
            {"bands": ANY_BANDS, "step": ANY_STEP, "wavelengths": ANY_GRID} if self.any_camera else {}
        )
        return {
            name: [pick([*values, *wider.get(name, ())]) for pick in (min, max)]
            for name, values in drawn.items()
        }

    def _mask(self, rng: np.random.Generator, height: int, width: int) -> Tensor:
        """One `(1 or B, H, W)` mask."""
        if self.own_mask:
            top, left = rng.integers(np.array(self.camera.scene_shape) - (height, width) + 1)
            return self._on_cpu.plain_masks[0, :, top : top + height, left : left + width]
        style = rng.random()
        if style < 0.25:
            feature = rng.choice([1, 1, 1, 2])
            mask = generate_mask(height + 2, width + 2, rng, feature=feature, blur=0, leak=0, unevenness=0)
        else:
            usual = style < 0.75
            mask = generate_mask(
                height + 2,
                width + 2,
                rng,
                open_share=rng.uniform(0.45, 0.58) if usual else rng.uniform(0.25, 0.7),
                feature=rng.uniform(1.9, 2.5) if usual else rng.uniform(1, 3.5),
                blur=rng.uniform(0.3, 0.75),
                leak=rng.uniform(0, 0.05 if usual else 0.15),
                unevenness=rng.uniform(0, 0.1 if usual else 0.4),
                exposure=rng.uniform(0.9, 1.5),
            )
        top, left = rng.integers(3, size=2)
        return torch.from_numpy(mask)[None, top : top + height, left : left + width]


def _misaligned(rng: np.random.Generator, masks: Tensor) -> Tensor:
    """The masks, moved and blurred by a fraction of a pixel, as they are after any real calibration."""
    spread, shift = rng.uniform(0, 0.2, 2), rng.normal(0, 0.07, 2)
    rows, columns = np.stack([spread - shift, 1 - 2 * spread, spread + shift], 1)
    kernel = torch.from_numpy(np.outer(rows, columns)).to(masks)[None, None]
    return F.conv2d(F.pad(masks.flatten(0, 1)[:, None], (1, 1, 1, 1), "replicate"), kernel).view_as(masks)
