"""The little of each cube that a report's figures show."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cassikit.data.folder import binned
from cassikit.data.spectra import Wavelengths
from cassikit.pictures.colour import to_srgb, white_level

Array = NDArray[np.float32]
MAX_SIDE = 400


@dataclass(frozen=True)
class Snapshot:
    """An sRGB picture, a few bands, the mean absolute error over bands, and a region's mean spectrum."""

    rgb: NDArray[np.uint8]
    bands: Array
    error: Array
    spectrum: Array


class Viewpoint:
    """What to show of a scene. It is chosen from the `(B, H, W)` truth alone, so all methods share it."""

    def __init__(self, truth: Array, wavelengths: Wavelengths) -> None:
        self.wavelengths = np.asarray(wavelengths)
        self.bands = np.unique(np.round(np.array([0.15, 0.45, 0.72, 1]) * (len(truth) - 1)).astype(int))
        self.shrink = min(-(-max(truth.shape[1:]) // MAX_SIDE), *truth.shape[1:])
        small = binned(truth, self.shrink)
        self.white = white_level(small.transpose(1, 2, 0))
        # The region is the block that is most colourful while being of one material.
        side = max(1, min(small.shape[1:]) // 16)
        means = binned(small, side)
        unevenness = np.sqrt(np.maximum(binned(small**2, side) - means**2, 0).mean(0))
        row, column = np.unravel_index(np.argmax(means.std(0) - 0.5 * unevenness), means.shape[1:])
        self.region = (int(row) * side, int(column) * side, side)
        self.truth = self.snapshot(truth, truth)

    def snapshot(self, cube: Array, truth: Array) -> Snapshot:
        small = binned(cube, self.shrink)
        top, left, side = self.region
        error = sum(np.abs(np.clip(a, 0, 1) - b) for a, b in zip(cube, truth, strict=True)) / len(cube)
        return Snapshot(
            to_srgb(small.transpose(1, 2, 0), self.wavelengths, self.white),
            small[self.bands],
            binned(np.asarray(error)[None], self.shrink)[0],
            small[:, top : top + side, left : left + side].mean((1, 2)),
        )
