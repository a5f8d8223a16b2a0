"""Finding where the scene lies on a full sensor frame."""

import logging
import math
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cassikit.calibration.search import REACH
from cassikit.camera.capture import Capture, fits
from cassikit.camera.model import SINGLE_DISPERSER, Camera
from cassikit.camera.region import lit_region
from cassikit.camera.sensor import SLACK
from cassikit.operators.base import Operator
from cassikit.operators.directions import DIRECTIONS, turn

logger = logging.getLogger(__name__)

# How many standard deviations high a peak of correlation must stand. Chance gives about 4 among the offsets
# of the bands, and 5 over a whole sensor.
_SEEN, _FOUND = 6, 8


def place(capture: Capture, camera: Camera) -> Camera:
    """The camera as it is or, if the capture shows more sensor than scene, with an `origin`."""
    shape = tuple(capture.frame.shape)
    if camera.sensor.origin is None and camera.kind == SINGLE_DISPERSER and not fits(shape, camera):
        found = camera
        if shape == camera.mask.shape[-2:]:  # The mask is an image of the whole sensor too.
            rows, columns = lit_region(camera.mask.reshape(-1, *shape).mean(0))
            found = replace(camera, mask=camera.mask[..., rows, columns])
        spare = [side - own for side, own in zip(shape, found.frame_shape, strict=True)]
        # Spare pixels along the dispersion alone more likely mean another band count or step.
        across = spare[DIRECTIONS[camera.direction].index(0)]
        if min(spare) >= -SLACK and across > 0 and (origin := _origin(capture, found)):
            logger.warning(
                "%s is larger than the scene, which starts at row %d, column %d.", capture.name, *origin
            )
            camera = replace(found, sensor=replace(camera.sensor, origin=origin))
    return camera


def shows_pattern(capture: Capture, camera: Camera) -> bool:
    """Whether the mask's pattern is in the frame, at about the place of some band."""
    mask = torch.from_numpy(camera.mask.reshape(-1, *camera.mask.shape[-2:]).mean(0, np.float32))
    frame, mask = turn(capture.frame, camera.direction), turn(mask, camera.direction)
    reach = REACH + math.ceil(max(map(abs, camera.alignment.shift)))
    # A spectrum that is cut off at its ends shows best after differences along the rows, and others before.
    for lag in (camera.lag, 0):
        match = _correlation(frame, mask, lag).roll((reach, reach), (0, 1))
        if match[: 2 * reach + 1, : 2 * reach + math.ceil(max(camera.band_shifts)) + 1].abs().max() > _SEEN:
            return True
    return False


def white_match(capture: Capture, camera: Camera) -> list[tuple[float, float]]:
    """How strongly each exposure shows a white scene's pattern, and its negative, in standard deviations."""

    def detail(image: Tensor) -> Tensor:
        image = camera.along_rows(image)
        return image - F.avg_pool2d(image[None], (15, 1), 1, (7, 0), count_include_pad=False)[0]

    matches = []
    for frame, operator in capture.operator(camera).measurements(capture.frame / capture.frame.abs().max()):
        white = white_frame(operator.replace(valid=None))
        gaps = torch.ones_like(frame) - operator.keep_valid(torch.ones_like(frame))
        match = _matched(detail(frame + gaps * frame.mean()) * camera.along_rows(1 - gaps), detail(white))
        near = match.roll((REACH, REACH), (0, 1))[: 2 * REACH + 1, : 2 * REACH + 1]
        if near.isfinite().all():  # An exposure through no mask has no pattern to show.
            matches.append((float(near.max()), -float(near.min())))
    return matches


def white_frame(operator: Operator) -> Tensor:
    """The frame of a scene of ones."""
    return operator(torch.ones(1, 1, 1, 1).expand(1, operator.bands, *operator.scene_shape))[0]


def _origin(capture: Capture, camera: Camera) -> tuple[int, int] | None:
    """Where the frame is most like that of a white scene, if any place stands out."""
    white = white_frame(camera.operator())
    match = camera.along_rows(
        _correlation(camera.along_rows(capture.frame), camera.along_rows(white), camera.lag)
    )
    rows, columns = (max(side - own, 0) + 1 for side, own in zip(match.shape, white.shape, strict=True))
    possible = match[:rows, :columns]
    return divmod(int(possible.argmax()), columns) if possible.max() > _FOUND else None


def _correlation(frame: Tensor, template: Tensor, lag: int) -> Tensor:
    """How well their fine detail agrees at each offset of the template, in standard deviations."""

    def fine_detail(image: Tensor) -> Tensor:
        detail = F.pad(image[:, lag:] - image[:, :-lag], (lag, 0)) if lag else image
        return F.pad(detail.diff(dim=0), (0, 0, 1, 0))

    return _matched(fine_detail(frame / frame.max()), fine_detail(template))


def _matched(detail: Tensor, template: Tensor) -> Tensor:
    # Each part of the frame gets much the same say, however bright it is.
    strength = F.avg_pool2d(detail.abs()[None], (1, 15), 1, (0, 7))[0]
    detail = detail / (strength + strength.mean())
    spectra = torch.fft.rfft2(detail) * torch.fft.rfft2(template, detail.shape).conj()
    match = torch.fft.irfft2(spectra, detail.shape)
    return match / (match.abs().median() / 0.6745)
