"""A raw frame, made ready for its camera."""

import logging
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cassikit.camera.defects import hot_pixels
from cassikit.camera.model import SINGLE_DISPERSER, Camera
from cassikit.camera.sensor import SLACK
from cassikit.errors import CassiError
from cassikit.files.arrays import read_image
from cassikit.files.sources import Source, label, path_of
from cassikit.files.stored import times
from cassikit.operators.base import Operator
from cassikit.operators.directions import DIRECTIONS

logger = logging.getLogger(__name__)


class Capture(NamedTuple):
    """A corrected frame. `name` starts messages.

    Attributes:
        valid: 1 at the pixels that count, or `None` if all do.
        gain: the flat field that it was divided by.
        saturated, hot: how many pixels were left out as such.
    """

    frame: Tensor
    valid: Tensor | None
    name: str
    gain: Tensor
    saturated: int
    hot: int

    @property
    def weights(self) -> Tensor:
        """`valid`, always as an image."""
        return torch.ones_like(self.frame) if self.valid is None else self.valid

    @property
    def shape(self) -> tuple[int, int]:
        return self.frame.shape[0], self.frame.shape[1]

    def operator(self, camera: Camera) -> Operator:
        return camera.operator(self.shape, self.valid)


def as_list(frames: Source | Sequence[Source]) -> list[Source]:
    """One frame or several, each a file or an array, as a list."""
    if isinstance(frames, list | tuple) and not frames:
        raise CassiError("No frame was given. Give at least one.")
    return list(cast(Sequence[Source], frames)) if is_several(frames) else [cast(Source, frames)]


def is_several(frames: object) -> bool:
    """A list of rows is one frame. A list of files or images is several."""
    return isinstance(frames, list | tuple) and (path_of(frames[0]) is not None or np.ndim(frames[0]) >= 2)


def read_capture(source: Source, camera: Camera) -> Capture:
    """Read a frame, correct it for the sensor, and cut out the part that the camera's light falls on."""
    name, sensor = label(source, "frame"), camera.sensor
    frame, valid, saturated = sensor.correct(read_image(source, "frame"), name)
    if frame.max() <= 0:
        raise CassiError(
            f"{name} holds no light: no usable pixel is above 0. Check the file, and any dark frame."
        )
    gain = np.broadcast_to(sensor.gain, frame.shape)
    frame, valid, saturated, gain = (
        cut_out(image, camera, name) for image in (frame, valid, saturated, gain)
    )
    hot = np.zeros_like(valid)
    if not sensor.keep_hot_pixels:
        hot = camera.along_rows(hot_pixels(camera.along_rows(frame), camera.lag)) & valid & ~saturated
    valid = valid & ~saturated & ~hot
    return Capture(
        torch.from_numpy(frame * valid),
        None if valid.all() else torch.from_numpy(valid).float(),
        name,
        torch.tensor(gain),
        int(saturated.sum()),
        int(hot.sum()),
    )


def cut_out(image: NDArray[Any], camera: Camera, name: str) -> NDArray[Any]:
    """The camera's frame within an image of the whole sensor. What falls just off the sensor is 0."""
    if camera.sensor.origin is None:
        return image
    (top, left), (rows, columns) = camera.sensor.origin, camera.frame_shape
    if min(top, left, image.shape[0] - top - rows, image.shape[1] - left - columns) < -SLACK:
        raise CassiError(
            f"{name} is {times(image.shape)}, too small for the camera's {rows}×{columns} frame at "
            f"row {top}, column {left}. Give the whole sensor's frame, or drop the camera's `origin`."
        )
    return np.pad(image, SLACK)[top + SLACK : top + SLACK + rows, left + SLACK : left + SLACK + columns]


def fits(shape: tuple[int, ...], camera: Camera) -> bool:
    """Whether a frame has the camera's size, or is a few pixels off along the dispersion."""
    return all(
        abs(side - own) <= SLACK * abs(along) * (camera.kind == SINGLE_DISPERSER)
        for side, own, along in zip(shape, camera.frame_shape, DIRECTIONS[camera.direction], strict=True)
    )


def check_fit(capture: Capture, camera: Camera) -> None:
    """Refuse a frame of another size than the camera's, saying which settings would fit it."""
    shape = tuple(capture.frame.shape)
    if shape == camera.frame_shape:
        return
    settings = _settings_that_fit(shape, camera) if camera.kind == SINGLE_DISPERSER else []
    spacing = "its listed shifts" if camera.shifts else f"step {camera.step:g}"
    sizes = (
        f"{capture.name} is {times(shape)}, but a {times(camera.mask.shape[-2:])} mask with {camera.bands} "
        f"bands, {spacing} and direction {camera.direction} gives {times(camera.frame_shape)}."
    )
    if fits(shape, camera):
        exact = "; or ".join(settings) or "none"
        logger.warning("%s Band 0 keeps its place. (An exact fit: %s.)", sizes, exact)
    elif settings:
        raise CassiError(f"{sizes} It would fit with {'; or '.join(settings)}.")
    else:
        raise CassiError(
            f"{sizes} No band count, step or direction fits: a frame is as large as the mask one way and "
            "larger the other. Check that both are from one camera, cropped and binned alike. "
            "`cassikit mask` makes a camera from full sensor images."
        )


def _settings_that_fit(shape: tuple[int, ...], camera: Camera) -> list[str]:
    extra = np.subtract(shape, camera.mask.shape[-2:])
    if (extra != 0).all():
        turned = shape[::-1] == camera.frame_shape
        return ["the frame transposed, as it may have been saved with its axes reversed"] if turned else []
    axis, spread = int(extra[0] == 0), int(extra.sum())
    if spread <= 0:
        return []
    turn = (
        ""
        if DIRECTIONS[camera.direction][axis]
        else f"--direction {('down (or up)', 'right (or left)')[axis]} "
    )
    if math.ceil(max(camera.band_shifts)) == spread:
        return [turn.strip()]
    settings = []
    for step in dict.fromkeys((camera.step, 1, 2, 3)):
        gaps = math.floor(spread / step) if step else 0
        if gaps and math.ceil(round(gaps * step, 6)) == spread and gaps + 1 != camera.bands:
            settings.append(
                f"{turn}--bands {gaps + 1}" + ("" if step == camera.step else f" --step {step:g}")
            )
    if camera.bands > 1:
        settings.append(f"{turn}--step {math.floor(spread / (camera.bands - 1) * 1e4) / 1e4:g}")
    return settings
