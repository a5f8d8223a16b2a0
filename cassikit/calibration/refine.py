"""Self-calibration: correcting a camera from its own captures."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from cassikit.calibration import geometry
from cassikit.calibration.locate import place, shows_pattern
from cassikit.calibration.patches import COLUMNS, ROWS
from cassikit.calibration.search import Search
from cassikit.camera.capture import Capture, as_list, check_fit, read_capture
from cassikit.camera.file import check_camera_path
from cassikit.camera.flags import Wavelengths, camera_for
from cassikit.camera.model import SINGLE_DISPERSER, Camera
from cassikit.errors import CassiError
from cassikit.files.sources import PathLike, Source

logger = logging.getLogger(__name__)

# In the units of `Evidence`. A camera that is right shows under 0.02, and one a quarter-pixel off over 0.1.
_SUSPECT, _CLEAR = 0.05, 0.08
_SLIPS = {
    "mirrored left to right": lambda mask: mask[..., ::-1],
    "mirrored top to bottom": lambda mask: mask[..., ::-1, :],
    "turned by 180°": lambda mask: mask[..., ::-1, ::-1],
    "transposed": lambda mask: np.swapaxes(mask, -1, -2),
}


def calibrate(
    frames: Source | Sequence[Source],
    mask: Source | None = None,
    *,
    camera: PathLike | Camera | None = None,
    bands: int | None = None,
    step: float | None = None,
    direction: str | None = None,
    wavelengths: Wavelengths | None = None,
    out: PathLike | None = None,
) -> Camera:
    """The camera as its frames show it: the mask's shift, rotation and blur, the step and tilt, the noise.

    Several frames of one camera are pooled. `out` names a `camera.toml` to write.
    """
    sources = as_list(frames)
    camera = camera_for(sources, mask, camera, bands, step, direction, wavelengths)
    if out is not None:
        check_camera_path(Path(out), camera, *sources)
    camera = place(sources[0], camera)
    captures = [read_capture(source, camera) for source in sources]
    for capture in captures[1:]:
        check_fit(capture, camera)
    camera = refine(captures, camera)
    if out is not None:
        camera.write(out)
    return camera


def refine(captures: Sequence[Capture], camera: Camera) -> Camera:
    """The camera that best explains the captures, with their noise."""
    if camera.kind != SINGLE_DISPERSER:
        raise CassiError(f"Only a single disperser can be calibrated from its frames, not a {camera.kind}.")
    search = _search(captures, camera)
    if search is None:
        raise CassiError(
            f"{captures[0].name} has too few lit pixels to calibrate from. Give frames in which the scene "
            "fills at least 64×64 pixels, or several frames."
        )
    if not any(shows_pattern(capture, camera) for capture in captures):
        raise CassiError(_no_pattern(captures[0], camera))
    change = geometry.settle(search, geometry.glance(search))
    noise = geometry.estimate_noise(search, change, float(captures[0].frame.abs().max()))
    refined = replace(geometry.changed(camera, search, change), noise=noise)
    logger.info("Calibrated: %s. The noise is about %s.", describe(refined, camera), noise)
    return refined


def correct_if_clear(capture: Capture, camera: Camera) -> Camera:
    """The camera as it is, unless a quick look at the capture shows that it is clearly off."""
    search = _search([capture], camera) if camera.kind == SINGLE_DISPERSER else None
    if search is None:
        return camera
    if not shows_pattern(capture, camera):
        logger.warning("Warning: %s", _no_pattern(capture, camera))
        return camera
    change = geometry.glance(search)
    if not geometry.weigh(search, change).exceeds(_SUSPECT):
        return camera
    change = geometry.settle(search, change)
    if not geometry.weigh(search, change).exceeds(_CLEAR):
        return camera
    corrected = geometry.changed(camera, search, change)
    logger.info(
        "%s does not match the camera as given, which is corrected: %s. --no-calibrate turns this off.",
        capture.name,
        describe(corrected, camera),
    )
    return corrected


def describe(camera: Camera, before: Camera) -> str:
    """What calibration found, in words."""
    now, was = camera.alignment, before.alignment
    spreads = max(camera.band_shifts), max(before.band_shifts)
    findings = {
        "the mask lies {:.2f} px down and {:.2f} px right".format(*now.shift): now.shift != was.shift,
        f"it is turned by {now.rotation:.3f}°": now.rotation != was.rotation,
        "it is blurred by {:.2f} px vertically and {:.2f} px horizontally".format(*now.blur): now.blur
        != was.blur,
        f"the mean step is {spreads[0] / max(camera.bands - 1, 1):.3f} px": spreads[0] != spreads[1],
        f"the dispersion tilts by {now.tilt:.2f}°": now.tilt != was.tilt,
    }
    return "; ".join(text for text, found in findings.items() if found) or "the geometry was right"


def _search(captures: Sequence[Capture], camera: Camera) -> Search | None:
    """`None` if the frames are too small or too dark to tell anything."""
    if min(min(capture.frame.shape) for capture in captures) < max(ROWS, COLUMNS):
        return None
    search = geometry.start_search(captures, camera)
    return search if len(search.patches) >= geometry.FEWEST_PATCHES else None


def _no_pattern(capture: Capture, camera: Camera) -> str:
    """Why the frame might not show the mask. One that was saved the wrong way round is an error."""
    for slip, undo in _SLIPS.items():
        mask = undo(camera.mask)
        if mask.shape == camera.mask.shape and shows_pattern(capture, replace(camera, mask=mask)):
            raise CassiError(f"{capture.name} shows this mask {slip}. Save the mask as the sensor sees it.")
    return (
        f"{capture.name} shows no clear trace of this mask's pattern, so its cube cannot be trusted. "
        "The mask may be another camera's or more than 4 px out of place, or the frame may be very noisy."
    )
