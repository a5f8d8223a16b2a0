"""Cutting and augmenting training patches."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cassikit.data.random_spectra import random_pigments
from cassikit.data.spectra import GRID, resampling_matrix
from cassikit.training.store import CELL, Pool

# Scenes are held on a GPU if together they take less than this.
DEVICE_BYTES = 4 * 2**30
#: The share of varied patches that are made in each way.
KINDS = {"plain": 0.57, "overlay": 0.21, "print": 0.13, "strands": 0.04, "mixture": 0.05}


class _Draft(NamedTuple):
    """All that is drawn at random for one patch.

    Attributes:
        kind: one of `KINDS`, or `mosaic`.
        cuts: parts of scenes, at the stored wavelengths.
        tables: for each cut, the matrix that gives its new spectra. Then the knots of any outline.
        gain: a factor for the patch, or `None` to clip it at 1.
    """

    kind: str
    cuts: list[Tensor]
    tables: list[np.ndarray]
    gain: float | None


class Patches:
    """Draws batches of patches from stored scenes.

    Args:
        grid: the wavelengths at which the scenes are stored.
        varied: as in `Recipe`. Without it, patches are only flipped, turned and tiled into mosaics.
        normalise: whether to bring each scene to the level of `auto` scaling, or keep it within 0 to 1.
    """

    def __init__(
        self,
        pools: Sequence[Pool],
        grid: Sequence[float],
        varied: bool,
        normalise: bool,
        device: torch.device,
    ) -> None:
        self.pools, scenes = pools, [scene for pool in pools for scene in pool.scenes]
        self.shares = np.array([pool.share for pool in pools]) / sum(pool.share for pool in pools)
        self.grid = np.array(grid)
        self.from_library = resampling_matrix(GRID, grid)
        self.varied, self.normalise, self.device = varied, normalise, device
        if sum(scene.values.nbytes for scene in scenes) < DEVICE_BYTES:
            for scene in scenes:
                scene.values = scene.values.to(device)

    def draw(
        self, rng: np.random.Generator, count: int, height: int, width: int, wavelengths: Sequence[float]
    ) -> Tensor:
        """`(count, B, H, W)` patches. All are drafted first, so that one copy takes their tables to a GPU."""
        drafts = [self._draft(rng, height, width, np.array(wavelengths)) for _ in range(count)]
        tables = iter(_send([table for draft in drafts for table in draft.tables], self.device))
        return torch.stack([_compose(draft, tables, height, width) for draft in drafts])

    def _draft(self, rng: np.random.Generator, height: int, width: int, wavelengths: np.ndarray) -> _Draft:
        cuts, tables = [], []

        def cut(rows: int = height, columns: int = width) -> None:
            pool = self.pools[rng.choice(len(self.pools), p=self.shares)]
            values, table = self._cut(rng, pool, rows, columns), self._mixing(rng, wavelengths)
            cuts.append(_corner_weights(values) if pool.rgb else values)
            tables.append(table @ self.from_library @ random_pigments(rng) if pool.rgb else table)

        if not self.varied and rng.random() >= 0.5 and min(height, width) >= 2:
            for _ in range(4):
                cut((height + 1) // 2, (width + 1) // 2)
            return _Draft("mosaic", cuts, tables, 1)
        cut()
        if not self.varied:
            return _Draft("plain", cuts, tables, 1)
        kind = str(rng.choice(list(KINDS), p=list(KINDS.values())))
        for _ in range({"plain": 0, "mixture": 2}.get(kind, 1)):
            cut()
        if kind in ("overlay", "strands"):
            tables.append(rng.normal(size=(1, 1, 2 + height // 32, 2 + width // 32)))
        return _Draft(kind, cuts, tables, math.exp(rng.uniform(-0.5, 0.6)) if self.normalise else None)

    def _cut(self, rng: np.random.Generator, pool: Pool, height: int, width: int) -> Tensor:
        """A flipped, turned and perhaps shrunken `(B, H, W)` part of one scene."""
        scene = pool.scenes[int(rng.integers(len(pool.scenes)))]
        transposed = rng.random() < 0.5
        size = np.array((width, height) if transposed else (height, width))
        sides = np.array(scene.values.shape[:2])
        shrink = rng.choice([1, 2, 2, 3]) if self.varied and pool.shrinks else 1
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
        if self.varied and rng.random() < 0.2:  # A thicker coat of each pigment gives purer colours.
            peaks = patch.amax(0).clamp_min(1e-6)
            patch = peaks * (patch.clamp_min(0) / peaks) ** rng.uniform(1.2, 2.2)
        gain = 1 / scene.level if self.normalise else min(scene.peak, 1)
        return (patch.mT if transposed else patch) * gain

    def _mixing(self, rng: np.random.Generator, wavelengths: np.ndarray) -> np.ndarray:
        """A matrix to the camera's wavelengths, which may also shift the spectra and change the light."""
        light = np.ones(len(wavelengths))
        if self.varied and (wavelengths.min() < self.grid.min() or wavelengths.max() > self.grid.max()):
            wavelengths = np.linspace(self.grid[0], self.grid[-1], len(wavelengths))  # As in the infrared.
        if self.varied and rng.random() < 0.6:
            position = np.linspace(-1, 1, len(wavelengths))
            shift, stretch = rng.normal(0, 0.06, 2) * np.ptp(self.grid)
            wavelengths = wavelengths + shift + stretch * position
            light = np.exp(np.polynomial.chebyshev.chebval(position, rng.normal(0, [0, 0.35, 0.15, 0.07])))
            if rng.random() < 0.2:
                wavelengths = wavelengths[::-1]
        return resampling_matrix(self.grid, wavelengths) * (light / light.mean())[:, None]


def _corner_weights(rgb: Tensor) -> Tensor:
    """Each pixel as white, one secondary colour and one primary (Smits, 1999), in the order of `CORNERS`."""
    white, (first, second) = rgb.amin(0, keepdim=True), (rgb.roll(1, 0), rgb.roll(2, 0))
    return torch.cat([white, (first.minimum(second) - rgb).relu(), (rgb - first.maximum(second)).relu()])


def _send(arrays: Sequence[np.ndarray], device: torch.device) -> list[Tensor]:
    """The arrays as float32 on the device, in one copy."""
    tensors = [torch.from_numpy(array).float() for array in arrays]
    if device.type == "cpu":
        return tensors
    joined = torch.cat([tensor.flatten() for tensor in tensors]).to(device, non_blocking=True)
    parts = joined.split([array.size for array in arrays])
    return [part.view(array.shape) for part, array in zip(parts, arrays, strict=True)]


def _compose(draft: _Draft, tables: Iterator[Tensor], height: int, width: int) -> Tensor:
    """The `(B, H, W)` patch. It takes its own tables from the iterator."""
    cuts = [(next(tables) @ cut.flatten(1)).unflatten(1, cut.shape[1:]) for cut in draft.cuts]
    patch = cuts[0]
    if draft.kind == "mosaic":
        patch = torch.cat([torch.cat(cuts[:2], 2), torch.cat(cuts[2:], 2)], 1)[:, :height, :width]
    elif draft.kind == "overlay":  # One scene in front of another, along a random smooth outline.
        field = F.interpolate(next(tables), (height, width), mode="bicubic")[0]
        patch = patch.lerp(cuts[1], torch.sigmoid(40 * field))
    elif draft.kind == "strands":  # Thin bright things, such as stems, before a dim scene.
        field = F.interpolate(next(tables), (height, width), mode="bicubic")[0]
        patch = (0.05 * cuts[1]).lerp(1.5 * patch, torch.sigmoid(60 * (0.2 - field.abs())))
    elif draft.kind == "mixture":  # Two scenes interlaced by a third's texture, as ground is from the air.
        grey = cuts[2].mean(0, keepdim=True)
        texture = grey - F.avg_pool2d(grey, 9, 1, 4, count_include_pad=False)
        patch = patch.lerp(cuts[1], torch.sigmoid(1.5 * texture / (texture.abs().mean() + 1e-4)))
    elif draft.kind == "print":  # One scene's texture printed on another's colours.
        texture = cuts[1].mean(0, keepdim=True)
        patch = patch * (texture / (texture.mean() + texture.std(correction=0) + 1e-6) + 0.1)
    if draft.gain is None:
        return patch.clamp_max(1)
    return patch if draft.gain == 1 else patch * draft.gain
