"""Shearing a tilted camera's images, so that its dispersion runs along the sensor's axis.

Light that moves s pixels along a row also drifts `slope · s` across it. Moving each column of the frame and
of the scene back by `slope` times its own number cancels that drift. All bands then share one mask, which is
solved several times faster than a mask for each.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import torch
from torch import Tensor

from cassikit.camera.alignment import Alignment
from cassikit.camera.capture import Capture
from cassikit.camera.model import SINGLE_DISPERSER, Camera
from cassikit.operators.directions import turn, turn_back, turn_shape

# Lanczos interpolation reads this many pixels on each side.
_LOBES = 4


@dataclass(frozen=True)
class Straightening:
    """The shear that straightens frames of some length. With a slope of 0 it changes nothing.

    Attributes:
        slope: the pixels that the upright camera's light drifts down for each that it moves along.
    """

    direction: str
    slope: float
    length: int

    @classmethod
    def of(cls, cameras: Sequence[Camera]) -> Straightening:
        """The shear for one camera's shots. A mask that the optics have not blurred cannot be resampled."""
        first, slope = cameras[0], 0.0
        if all(camera.alignment.cubic and camera.kind == SINGLE_DISPERSER for camera in cameras):
            slope = fmean(camera.alignment.upright(camera.direction).slope for camera in cameras)
        return cls(first.direction, slope, turn_shape(first.frame_shape, first.direction)[1])

    @property
    def spare(self) -> int:
        """The rows that are added on each side, so that no corner is lost."""
        return math.ceil(abs(self.slope) * self.length / 2)

    def __call__(self, images: Tensor, lobes: int = _LOBES) -> Tensor:
        """Straighten frames, masks or cubes. One lobe is linear interpolation, which never overshoots."""
        return self._sheared(images, 1, lobes)

    def back(self, images: Tensor, lobes: int = _LOBES) -> Tensor:
        """The inverse."""
        return self._sheared(images, -1, lobes)

    def camera(self, camera: Camera) -> Camera:
        """The camera that takes straightened scenes to straightened frames."""
        if not self.slope:
            return camera
        level = replace(camera, alignment=camera.alignment.model_copy(update={"tilt": 0}))
        mask = self(level.aligned_masks).numpy()
        return replace(
            camera, mask=mask.reshape(*camera.mask.shape[:-2], *mask.shape[2:]), alignment=Alignment()
        )

    def capture(self, capture: Capture) -> Capture:
        """A capture, straightened. A pixel counts if both that it lies between do."""
        if not self.slope:
            return capture
        frame, valid = turn(capture.frame, self.direction), turn(capture.weights, self.direction).clone()
        if capture.valid is not None:  # A hole would ring into its neighbours.
            frame = torch.where(valid > 0, frame, _beside(frame) / _beside(valid).clamp_min(1))
        valid[[0, -1]] = 0  # Nothing is known of the light beyond them.
        valid = (self(turn_back(valid, self.direction), lobes=1) > 0.9).float()
        return capture._replace(
            frame=self(turn_back(frame, self.direction)) * valid,
            valid=valid,
            gain=self(capture.gain, lobes=1),
        )

    def _sheared(self, images: Tensor, sign: int, lobes: int) -> Tensor:
        if not self.slope:
            return images
        upright = turn(images, self.direction)
        rows, columns = upright.shape[-2:]
        offsets = sign * (self.slope * (torch.arange(columns) - self.length / 2) - self.spare)
        return turn_back(_resampled(upright, offsets, rows + 2 * sign * self.spare, lobes), self.direction)


def _resampled(images: Tensor, offsets: Tensor, rows: int, lobes: int) -> Tensor:
    """`result[r, c] = images[r + offsets[c], c]`. Beyond the images, their edge repeats."""
    whole = offsets.floor()
    distances = (torch.arange(1 - lobes, lobes + 1)[:, None] - (offsets - whole)).abs()
    weights = 1 - distances if lobes == 1 else distances.sinc() * (distances / lobes).sinc()
    weights = weights / weights.sum(0)
    index = torch.arange(1 - lobes, rows + lobes)[:, None] + whole.long()
    index = index.clamp(0, images.shape[-2] - 1)
    planes = images.reshape(-1, *images.shape[-2:])
    result = planes.new_zeros(len(planes), rows, len(offsets))
    for plane, total in zip(planes, result, strict=True):
        moved = plane.gather(0, index)
        for tap, weight in enumerate(weights):
            total.addcmul_(moved[tap : tap + rows], weight)
    return result.view(*images.shape[:-2], rows, -1)


def _beside(image: Tensor) -> Tensor:
    """The sum of each pixel's two neighbours in its row."""
    return image.roll(1, 1) + image.roll(-1, 1)
