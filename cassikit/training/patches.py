"""Cutting and augmenting training patches."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cassikit.data.spectra import resampling_matrix
from cassikit.training.store import CELL, StoredScene

GENERATED_SHARE = 0.15
# Scenes are held on a GPU if together they take less than this.
DEVICE_BYTES = 4 * 2**30


class Patches:
    """Draws `(B, H, W)` patches from stored scenes.

    Args:
        grid: the wavelengths at which the scenes are stored.
        varied: as in `Recipe`. Without it, patches are only flipped, turned and tiled into mosaics.
        normalise: whether to bring each scene to the level of `auto` scaling, or keep it within 0 to 1.
    """

    def __init__(
        self,
        scenes: Sequence[StoredScene],
        generated: Sequence[StoredScene],
        grid: Sequence[float],
        varied: bool,
        normalise: bool,
        device: torch.device,
    ) -> None:
        self.scenes, self.generated = scenes, generated
        self.grid = np.array(grid)
        self.varied, self.normalise, self.device = varied, normalise, device
        if sum(scene.values.nbytes for scene in (*scenes, *generated)) < DEVICE_BYTES:
            for scene in (*scenes, *generated):
                scene.values = scene.values.to(device)

    def draw(self, rng: np.random.Generator, height: int, width: int, wavelengths: Sequence[float]) -> Tensor:
        def cut(rows: int = height, columns: int = width) -> Tensor:
            return self._spectra(rng, self._cut(rng, rows, columns), np.array(wavelengths))

        choice = rng.random()
        if not self.varied:
            if choice < 0.5 or min(height, width) < 2:
                return cut()
            rows, columns = (height + 1) // 2, (width + 1) // 2
            halves = [torch.cat([cut(rows, columns), cut(rows, columns)], 2) for _ in range(2)]
            return torch.cat(halves, 1)[:, :height, :width]
        patch = cut()
        if choice < 0.25:  # One scene in front of another, along a random smooth outline.
            patch = patch.lerp(cut(), torch.sigmoid(40 * self._smooth_field(rng, height, width)))
        elif choice < 0.4:  # One scene's texture printed on another's colours.
            texture = cut().mean(0, keepdim=True)
            patch = patch * (texture / (texture.mean() + texture.std(correction=0) + 1e-6) + 0.1)
        return patch * math.exp(rng.uniform(-0.5, 0.6)) if self.normalise else patch.clamp_max(1)

    def _cut(self, rng: np.random.Generator, height: int, width: int) -> Tensor:
        """A flipped, turned and perhaps shrunken `(B, H, W)` part of one scene."""
        pool = self.generated if self.generated and rng.random() < GENERATED_SHARE else self.scenes
        scene = pool[int(rng.integers(len(pool)))]
        transposed = rng.random() < 0.5
        size = np.array((width, height) if transposed else (height, width))
        sides = np.array(scene.values.shape[:2])
        shrink = rng.choice([1, 2, 2, 3]) if self.varied and pool is self.scenes else 1
        shrink = max(1, min(shrink, *(sides // size)))
        window = np.minimum(size * shrink, sides)
        if self.varied:
            cell = np.unravel_index(rng.choice(scene.detail.size, p=scene.detail.ravel()), scene.detail.shape)
            corner = np.clip(
                np.array(cell) * CELL + rng.integers(CELL, size=2) - window // 2, 0, sides - window
            )
        else:
            corner = rng.integers(sides - window + 1)
        (top, left), (bottom, right) = corner, corner + window
        patch = scene.values[top:bottom, left:right].to(self.device).float().permute(2, 0, 1)[None]
        patch = F.avg_pool2d(patch, int(shrink)) if shrink > 1 else patch
        if (window < size).any():
            patch = F.interpolate(patch, size.tolist(), mode="bilinear")
        patch = patch[0].flip([axis for axis in (1, 2) if rng.random() < 0.5])
        gain = 1 / scene.level if self.normalise else min(scene.peak, 1)
        return (patch.mT if transposed else patch) * gain

    def _spectra(self, rng: np.random.Generator, patch: Tensor, wavelengths: np.ndarray) -> Tensor:
        """The patch at the camera's wavelengths, perhaps with its spectra shifted and under another light."""
        light = np.ones(len(wavelengths))
        if self.varied and rng.random() < 0.6:
            position = np.linspace(-1, 1, len(wavelengths))
            shift, stretch = rng.normal(0, 0.06, 2) * np.ptp(self.grid)
            wavelengths = wavelengths + shift + stretch * position
            light = np.exp(np.polynomial.chebyshev.chebval(position, rng.normal(0, [0, 0.35, 0.15, 0.07])))
            if rng.random() < 0.2:
                wavelengths = wavelengths[::-1]
        matrix = resampling_matrix(self.grid, wavelengths)
        mixing = torch.from_numpy(matrix * (light / light.mean())[:, None]).to(patch)
        return (mixing @ patch.flatten(1)).unflatten(1, patch.shape[1:])

    def _smooth_field(self, rng: np.random.Generator, height: int, width: int) -> Tensor:
        knots = torch.from_numpy(rng.normal(size=(1, 1, 2 + height // 32, 2 + width // 32))).float()
        return F.interpolate(knots.to(self.device), (height, width), mode="bicubic")[0]
