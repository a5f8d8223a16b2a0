"""From a sensor's raw counts to the frame that the operator models."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cassikit.camera.defects import clipping_level
from cassikit.errors import CassiError
from cassikit.files.arrays import Floats, check_finite
from cassikit.files.stored import times

# A pixel that gets this share of the flat field's usual light, or less, is dead.
DEAD_GAIN = 0.1
#: A frame may be this many pixels shorter or longer along the dispersion than the camera's own.
SLACK = 5


@dataclass(frozen=True, eq=False)
class Sensor:
    """What is known of the sensor. Its images have the size of the raw frames.

    Attributes:
        dark: a frame taken with no light.
        flat: a frame of even light taken without the mask, with the dark frame still in it.
        dead: nonzero at the pixels to leave out.
        saturation: the raw value from which a pixel is left out. By default it is found in each frame.
        origin: the row and column of the raw frame at which the camera's own frame starts.
        black_level: the value of an unlit pixel, over any dark frame. By default it is found in each frame.
        keep_hot_pixels: take lone bright pixels for light. By default they are left out.
    """

    dark: Floats | None = None
    flat: Floats | None = None
    dead: Floats | None = None
    saturation: float | None = None
    origin: tuple[int, int] | None = None
    black_level: float | None = None
    keep_hot_pixels: bool = False

    @property
    def images(self) -> dict[str, Floats]:
        given = {"dark": self.dark, "flat": self.flat, "dead": self.dead}
        return {role: image for role, image in given.items() if image is not None}

    def correct(self, raw: Floats, name: str) -> tuple[Floats, NDArray[np.bool_], NDArray[np.bool_]]:
        """The frame less its dark level and over its flat field, and its working and saturated pixels."""
        for role, image in self.images.items():
            if image.shape != raw.shape:
                raise CassiError(
                    f"{name} is {times(raw.shape)}, but the camera's {role} image is {times(image.shape)}. "
                    "Record both with the same region of the sensor and the same binning."
                )
        working = self.working(raw.shape)
        raw = np.where(working, raw, 0)
        check_finite(raw, name, "Replace them, or mark those pixels in the `dead` image of a camera.toml.")
        saturated = raw >= (clipping_level(raw) if self.saturation is None else self.saturation)
        return (raw - self.offset) / self.gain * working, working, saturated & working

    def working(self, shape: tuple[int, ...]) -> NDArray[np.bool_]:
        """The pixels that are neither marked as dead nor dead in the flat field."""
        alive = np.ones(shape, bool) if self.dead is None else self.dead == 0
        return alive & (self.gain > np.float32(DEAD_GAIN))

    def expose(self, frame: Floats) -> Floats:
        """The raw frame that `correct` and `origin` would turn into this one."""
        top, left = self.origin or (0, 0)
        raw = np.pad(frame, ((max(top, 0), 0), (max(left, 0), 0)))[max(-top, 0) :, max(-left, 0) :]
        for image in self.images.values():
            spare = np.maximum(np.subtract(image.shape, raw.shape), 0)
            raw = np.pad(raw, ((0, spare[0]), (0, spare[1])))[: image.shape[0], : image.shape[1]]
        raw = raw * self.gain + self.offset
        return raw if self.saturation is None else np.minimum(raw, np.float32(self.saturation))

    @property
    def offset(self) -> Floats:
        """What the sensor reads with no light, as far as that is known."""
        return np.asarray((0 if self.dark is None else self.dark) + (self.black_level or 0), np.float32)

    @cached_property
    def gain(self) -> Floats:
        """The flat field less the offset, over the median of its lit part. With none, it is 1."""
        if self.flat is None:
            return np.ones((), np.float32)
        flat = self.flat - self.offset
        lit = flat[flat > DEAD_GAIN * max(float(np.quantile(flat, 0.99)), 0)]
        if not lit.size:
            raise CassiError(
                "The flat image is no brighter than the dark one. Check that they are not swapped."
            )
        return np.maximum(flat / np.median(lit), np.float32(DEAD_GAIN))
