"""Refusing frames that cannot give a right cube, and saying what is left out of the others."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cassikit.calibration.locate import place, shows_pattern, white_match
from cassikit.camera.capture import Capture, check_fit, read_capture
from cassikit.camera.model import SINGLE_DISPERSER, Camera
from cassikit.errors import CassiError
from cassikit.files.sources import Source

logger = logging.getLogger(__name__)

#: A frame is refused if more than this share of it is saturated.
MOST_SATURATED = 0.2
#: Of a longer series, this many frames are pooled.
MOST_POOLED = 8
# With fewer lit pixels than this, the right mask's pattern may not stand out from chance.
_FEWEST_PIXELS = 3000
# In standard deviations. Chance gives up to about 3.
_MATCHED = 4
_SLIPS = {
    "mirrored left to right": lambda mask: mask[..., ::-1],
    "mirrored top to bottom": lambda mask: mask[..., ::-1, :],
    "turned by 180°": lambda mask: mask[..., ::-1, ::-1],
    "transposed": lambda mask: np.swapaxes(mask, -1, -2),
}


def read_series(
    sources: Sequence[Source], camera: Camera, force: bool, count: int = MOST_POOLED
) -> tuple[Camera, dict[int, Capture]]:
    """Check every frame. Give the camera, placed on the sensor, and so many of the captures by index."""
    first = read_capture(sources[0], camera)
    placed, pooled = place(first, camera), {}
    kept = set(np.linspace(0, len(sources) - 1, count).round().astype(int).tolist())
    for index, source in enumerate(sources):
        capture = first if index == 0 and placed is camera else read_capture(source, placed)
        check_fit(capture, placed)
        screen(capture, placed, force)
        if index in kept:
            pooled[index] = capture
    return placed, pooled


def screen(capture: Capture, camera: Camera, force: bool = False) -> None:
    """Raise if the frame is ruined or is not this camera's. With `force`, only warn."""
    if capture.hot:
        logger.warning("%s has %d hot pixels, which are left out.", capture.name, capture.hot)
    if capture.saturated:
        logger.warning(
            "%s has %d saturated pixels, which are left out. The cube is a guess where they lie together.",
            *(capture.name, capture.saturated),
        )
    if fault := _exposure_fault(capture) or _mask_fault(capture, camera):
        if not force:
            raise CassiError(f"{capture.name} {fault} Give --force to go on in spite of it.")
        logger.warning("%s %s", capture.name, fault)


def _exposure_fault(capture: Capture) -> str | None:
    if (share := capture.saturated / capture.frame.numel()) > MOST_SATURATED:
        return f"is saturated in {share:.0%} of its pixels. Record it again with a shorter exposure."
    counted = capture.frame[capture.weights > 0]
    if len(counted) > 1 and counted.min() == counted.max():
        return "is constant, so it holds no scene. The sensor may have been saturated, or covered."
    return None


def _mask_fault(capture: Capture, camera: Camera) -> str | None:
    if np.ptp(camera.mask, axis=(-2, -1)).max() == 0:
        return None
    matches = white_match(capture, camera)
    if any(negative > max(_MATCHED, 1.3 * positive) for positive, negative in matches):
        return (
            "shows the negative of this mask. Invert the mask, so that its open cells have the high values."
        )
    if _lit_pixels(capture) < _FEWEST_PIXELS * len(matches):
        return None
    if _shows(capture, camera):
        return None
    for slip, undo in _SLIPS.items():
        mask = undo(camera.mask)
        if mask.shape == camera.mask.shape and _shows(capture, replace(camera, mask=mask)):
            return f"shows this mask {slip}. Save the mask as the sensor sees it."
    return (
        "shows no trace of this mask's pattern. The mask may be another camera's or more than 4 px out of "
        "place, or the frame may be mostly noise."
    )


def _shows(capture: Capture, camera: Camera) -> bool:
    if camera.kind == SINGLE_DISPERSER and shows_pattern(capture, camera):
        return True
    return all(positive > _MATCHED for positive, _ in white_match(capture, camera))


def _lit_pixels(capture: Capture) -> int:
    counted = capture.frame[capture.weights > 0]
    light = counted - counted.min() if counted.min() > 0 else counted.abs()
    return int((light > 0.02 * light.max()).sum())
