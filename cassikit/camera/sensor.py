"""From a sensor's raw counts to the frame that the operator models."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cassikit.errors import CassiError
from cassikit.files.api import Floats, check_finite
from cassikit.files.stored import times

# A pixel that gets this share of the flat field's usual light, or less, is dead.
DEAD_GAIN = 0.1


@dataclass(frozen=True, eq=False)
class Sensor:
    """What is known of the sensor. Its images have the size of the raw frames.

    Attributes:
        dark: a frame taken with no light.
        flat: a frame of even light taken without the mask, with the dark frame still in it.
        dead: nonzero at the pixels to leave out.
        saturation: the raw value from which a pixel is left out. By default it is found in each frame.
        origin: the row and column of the raw frame at which the camera's own frame starts.
    """

    dark: Floats | None = None
    flat: Floats | None = None
    dead: Floats | None = None
    saturation: float | None = None
    origin: tuple[int, int] | None = None

    @property
    def images(self) -> dict[str, Floats]:
        given = {"dark": self.dark, "flat": self.flat, "dead": self.dead}
        return {role: image for role, image in given.items() if image is not None}

    def correct(self, raw: Floats, name: str) -> tuple[Floats, NDArray[np.bool_]]:
        """The frame less its dark frame and over its flat field, and the pixels that count."""
        for role, image in self.images.items():
            if image.shape != raw.shape:
                raise CassiError(
                    f"{name} is {times(raw.shape)}, but the camera's {role} image is {times(image.shape)}. "
                    "Record both with the same region of the sensor and the same binning."
                )
        valid = np.ones(raw.shape, bool) if self.dead is None else self.dead == 0
        raw = np.where(valid, raw, 0)
        check_finite(raw, name, "Replace them, or mark those pixels in the `dead` image of a camera.toml.")
        valid &= raw < (clipping_level(raw) if self.saturation is None else self.saturation)
        frame = raw if self.dark is None else raw - self.dark
        if self.flat is not None:
            gain = self.gain(self.flat)
            valid &= gain > DEAD_GAIN
            frame = frame / np.maximum(gain, DEAD_GAIN)
        return frame * valid, valid

    def expose(self, frame: Floats) -> Floats:
        """The raw frame that `correct` and `origin` would turn into this one."""
        top, left = self.origin or (0, 0)
        raw = np.pad(frame, ((max(top, 0), 0), (max(left, 0), 0)))[max(-top, 0) :, max(-left, 0) :]
        for image in self.images.values():
            spare = np.maximum(np.subtract(image.shape, raw.shape), 0)
            raw = np.pad(raw, ((0, spare[0]), (0, spare[1])))[: image.shape[0], : image.shape[1]]
        raw = raw if self.flat is None else raw * self.gain(self.flat)
        raw = raw if self.dark is None else raw + self.dark
        return raw if self.saturation is None else np.minimum(raw, np.float32(self.saturation))

    def gain(self, flat: Floats) -> Floats:
        """The flat field less the dark frame, over the median of its lit part."""
        flat = flat if self.dark is None else flat - self.dark
        lit = flat[flat > DEAD_GAIN * max(float(np.quantile(flat, 0.99)), 0)]
        if not lit.size:
            raise CassiError(
                "The flat image is no brighter than the dark one. Check that they are not swapped."
            )
        return flat / np.median(lit)


def clipping_level(raw: Floats) -> float:
    """The frame's peak if pixels pile up there, as they do on a saturated sensor; otherwise infinity."""
    peak = raw.max()
    below = raw[raw < peak]
    piled = raw.size - below.size
    if 4 < piled < below.size and piled > 3 * np.count_nonzero(below == below.max()):
        return float(peak)
    return np.inf
