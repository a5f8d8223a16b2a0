"""Finding where the scene lies on a full sensor frame."""

import logging
import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from cassikit.calibration.search import REACH
from cassikit.camera.capture import SLACK, Capture, check_fit, fits, read_capture
from cassikit.camera.laser import lit_region
from cassikit.camera.model import HEADINGS, SINGLE_DISPERSER, Camera
from cassikit.files.sources import Source
from cassikit.operators.single import SingleDisperser

logger = logging.getLogger(__name__)

# How many standard deviations high a peak of correlation must stand. Chance gives about 4 among the offsets
# of the bands, and 5 over a whole sensor.
_SEEN, _FOUND = 6, 8


def place(source: Source, camera: Camera) -> Camera:
    """The camera, checked against a frame. If that shows more sensor than scene, it gets an `origin`."""
    capture = read_capture(source, camera)
    shape = tuple(capture.frame.shape)
    if camera.sensor.origin is None and camera.kind == SINGLE_DISPERSER and not fits(shape, camera):
        found = camera
        if shape == camera.mask.shape[-2:]:  # The mask is an image of the whole sensor too.
            rows, columns = lit_region(camera.mask.reshape(-1, *shape).mean(0))
            found = replace(camera, mask=camera.mask[..., rows, columns])
        spare = [side - own for side, own in zip(shape, found.frame_shape, strict=True)]
        # Spare pixels along the dispersion alone more likely mean another band count or step.
        across = spare[HEADINGS[camera.direction].index(0)]
        if min(spare) >= -SLACK and across > 0 and (origin := _origin(capture, found)):
            logger.info(
                "%s is larger than the scene, which starts at row %d, column %d.", capture.name, *origin
            )
            camera = replace(found, sensor=replace(camera.sensor, origin=origin))
            capture = read_capture(source, camera)
    check_fit(capture, camera)
    return camera


def shows_pattern(capture: Capture, camera: Camera) -> bool:
    """Whether the mask's pattern is in the frame, at about the place of some band."""
    operator = SingleDisperser(
        camera.mask.reshape(-1, *camera.mask.shape[-2:]).mean(0), 1, 0, camera.direction
    )
    frame, mask = operator.turn(capture.frame), operator.turn(operator.mask)
    reach = REACH + math.ceil(max(map(abs, camera.alignment.shift)))
    # A spectrum that is cut off at its ends shows best after differences along the rows, and others before.
    for lag in (camera.lag, 0):
        match = _correlation(frame, mask, lag).roll((reach, reach), (0, 1))
        if match[: 2 * reach + 1, : 2 * reach + math.ceil(max(camera.band_shifts)) + 1].abs().max() > _SEEN:
            return True
    return False


def _origin(capture: Capture, camera: Camera) -> tuple[int, int] | None:
    """Where the frame is most like that of a white scene, if any place stands out."""
    operator = camera.operator()
    white = operator(torch.ones(1, 1, 1, 1).expand(1, camera.bands, *operator.scene_shape))[0]
    along = 1 - HEADINGS[camera.direction].index(0)
    match = _correlation(capture.frame.transpose(along, 1), white.transpose(along, 1), camera.lag)
    match = match.transpose(along, 1)
    rows, columns = (max(side - own, 0) + 1 for side, own in zip(match.shape, white.shape, strict=True))
    possible = match[:rows, :columns]
    return divmod(int(possible.argmax()), columns) if possible.max() > _FOUND else None


def _correlation(frame: Tensor, template: Tensor, lag: int) -> Tensor:
    """How well their fine detail agrees at each offset of the template, in standard deviations."""

    def fine_detail(image: Tensor) -> Tensor:
        detail = F.pad(image[:, lag:] - image[:, :-lag], (lag, 0)) if lag else image
        return F.pad(detail.diff(dim=0), (0, 0, 1, 0))

    # Each part of the frame gets much the same say, however bright it is.
    detail = fine_detail(frame / frame.max())
    strength = F.avg_pool2d(detail.abs()[None], (1, 15), 1, (0, 7))[0]
    detail = detail / (strength + strength.mean())
    spectra = torch.fft.rfft2(detail) * torch.fft.rfft2(fine_detail(template), detail.shape).conj()
    match = torch.fft.irfft2(spectra, detail.shape)
    return match / (match.abs().median() / 0.6745)
