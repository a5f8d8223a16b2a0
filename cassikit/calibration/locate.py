"""Finding where the scene lies on a full sensor frame."""

import logging
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from cassikit.camera.capture import SLACK, Capture, check_fit, fits, read_capture
from cassikit.camera.laser import lit_region
from cassikit.camera.model import HEADINGS, SINGLE_DISPERSER, Camera
from cassikit.files.sources import Source

logger = logging.getLogger(__name__)

# The peak of the correlation must stand this many standard deviations high. Chance gives about 5.
_CLEAR_PEAK = 10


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


def _origin(capture: Capture, camera: Camera) -> tuple[int, int] | None:
    """Where the frame is most like that of a white scene, if any place stands out."""
    operator = camera.operator()
    white = operator(torch.ones(1, 1, 1, 1).expand(1, camera.bands, *operator.scene_shape))[0]
    lag = max(1, round(camera.step))
    along = 1 - HEADINGS[camera.direction].index(0)

    def fine_detail(image: Tensor) -> Tensor:
        detail = image - image.roll(lag, along)
        return detail - detail.roll(1, 1 - along)

    # Each part of the frame gets an equal say, however bright it is.
    detail = fine_detail(capture.frame / capture.frame.max())
    strength = F.avg_pool2d(detail.abs()[None], 9, 1, 4)[0]
    detail = detail / (strength + 0.3 * strength.mean())
    rows, columns = detail.shape
    spectra = torch.fft.rfft2(detail) * torch.fft.rfft2(fine_detail(white), (rows, columns)).conj()
    match = torch.fft.irfft2(spectra, (rows, columns))
    possible = match[: max(rows - white.shape[0], 0) + 1, : max(columns - white.shape[1], 0) + 1]
    if not possible.max() > _CLEAR_PEAK * match.std():
        return None
    return divmod(int(possible.argmax()), possible.shape[1])
