"""A side camera's image of the scene, and where the scene lies in it."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cassikit.camera.defects import clipping_level
from cassikit.camera.model import Camera
from cassikit.camera.registration import Array, Match, Placement, refine, search
from cassikit.errors import CassiError
from cassikit.files.arrays import Floats, check_finite
from cassikit.files.curves import Curves, read_curves
from cassikit.files.sources import Source, label, load_picture

# The scene is taken to span between these shares of the image, and to be turned by up to so many degrees.
_LEAST_SHOWN, _MOST_SHOWN, _ANGLES = 0.4, 1.3, (0, -2, 2, -4, 4)
# The coarse search bins both images to about this many pixels a side.
_COARSE = 96
_FEWEST_PIXELS = 16


@dataclass(frozen=True, eq=False)
class SideImage:
    """`(channels, H, W)` values, which of them are saturated, and the channels' curves if they are known.

    `name` starts messages. An image of 8 bits may have been encoded for display.
    """

    values: Floats
    saturated: NDArray[np.bool_]
    curves: Curves | None
    name: str
    is_8_bit: bool

    @classmethod
    def read(cls, image: Source, response: Source | None, camera: Camera) -> Self:
        stored, name = load_picture(image, "side image"), label(image, "side image")
        values = stored.astype(np.float32)
        check_finite(stored.transpose(1, 2, 0), name)
        if min(*values.shape[1:], *camera.size) < _FEWEST_PIXELS or not np.ptp(values, axis=(1, 2)).all():
            raise CassiError(
                f"{name} cannot be registered: it and the scene each need {_FEWEST_PIXELS} pixels a side, "
                "and some detail in every channel."
            )
        curves = None
        if response is not None:
            curves = read_curves(response, "side camera's response", len(values), camera.wavelengths)
            if (curves.at(camera.wavelengths).max(1) <= 0).any():
                raise CassiError(f"{curves.name} has a channel that sees none of the camera's wavelengths.")
        is_8_bit = stored.dtype == np.uint8
        saturated = np.array([each >= (255 if is_8_bit else clipping_level(each)) for each in values])
        return cls(values, saturated, curves, name, is_8_bit)

    def find(self, scene: Array) -> Match:
        """Where a grey image of the scene lies in this one, to a fraction of a pixel."""
        grey = self.values.mean(0)
        whole = float(np.divide(grey.shape, scene.shape).min())
        own = max(1, round(min(scene.shape) / _COARSE))
        other = max(1, round(own * whole * 0.8))
        steps = np.arange(round(math.log(_LEAST_SHOWN) / 0.03), round(math.log(_MOST_SHOWN) / 0.03))
        scales = whole * own / other * np.exp(0.03 * steps)
        small, image = _binned(scene, own), _binned(grey, other)
        found = refine(small, image, search(small, image, scales.tolist(), _ANGLES).placement).placement
        # Binning dropped the last rows and columns, which moved the scene's centre.
        down, right = (np.array(scene.shape) % own / own / 2).tolist()
        row, column = (found.at(np.array(down), np.array(right)) * other + (other - 1) / 2).tolist()
        return refine(scene, grey, Placement(row, column, found.scale * other / own, found.angle))


def _binned(image: Array, side: int) -> Array:
    rows, columns = (length // side for length in image.shape)
    return image[: rows * side, : columns * side].reshape(rows, side, columns, side).mean((1, 3))
