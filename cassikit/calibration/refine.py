"""Self-calibration: correcting a camera from its own captures."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from cassikit.calibration import geometry
from cassikit.calibration.halo import with_halo
from cassikit.calibration.lamp import Rows, lit_by, roughness
from cassikit.calibration.offsets import without_black_level, without_mask_offset
from cassikit.calibration.screening import MOST_POOLED, read_series
from cassikit.calibration.search import (
    ACROSS,
    ALONG,
    BLUR_ACROSS,
    BLUR_ALONG,
    STRETCH,
    TILT,
    TURN,
    UNKNOWNS,
    Search,
)
from cassikit.calibration.white import Reflectance, with_white
from cassikit.camera.alignment import Alignment
from cassikit.camera.capture import Capture, as_list
from cassikit.camera.file import camera_files
from cassikit.camera.geometry import Wavelengths
from cassikit.camera.model import SINGLE_DISPERSER, Camera
from cassikit.camera.options import CameraOptions
from cassikit.errors import CassiError
from cassikit.files.outputs import claim
from cassikit.files.sources import PathLike, Source
from cassikit.files.stacks import frames_in

logger = logging.getLogger(__name__)

# In the units of `Evidence`. A camera that is right shows under 0.02, and one a quarter-pixel off over 0.1.
# Unasked, a rough change is refined if it shows more than this.
_SUSPECT = 0.022
# Unasked, a rough change is not even weighed if it is under this many pixels, or if its own patches show
# under this share of the evidence that it needs.
_SLIGHT, _PROMISING = 0.03, 0.4
# What the held-out patches must show of a change, and of a move along a dispersion that has been measured.
_CONFIRMED, _AGAINST_MEASURED = 0.005, 0.04
# Against a camera that was fitted to several frames, one of them alone still shows a gain of up to 0.05.
_OVERRULING = 0.12
# A frame that overrules its camera gains more than this in a single round of descent.
_KNOCKED = 0.015
# Light with more roughness than this has lines. Daylight and LEDs show under 0.1, and fluorescent over 0.2.
_LINES = 0.14
_CROSSWISE = (ACROSS, TURN, TILT, BLUR_ACROSS)


def calibrate(
    frames: Source | Sequence[Source] | None = None,
    mask: Source | None = None,
    *,
    camera: PathLike | Camera | None = None,
    bands: int | None = None,
    step: float | None = None,
    direction: str | None = None,
    wavelengths: Wavelengths | None = None,
    white: Source | None = None,
    white_reflectance: Reflectance | None = None,
    out: PathLike | None = None,
    force: bool = False,
) -> Camera:
    """Find the camera that frames show: the mask's shift, rotation and blur, the dispersion, and the noise.

    A change is kept only if pixels that it was not fitted to confirm it.

    Args:
        frames: a file or an array, or a list of one camera's frames, which are pooled. With `white`,
            there need be none.
        mask: a file or array: `(H, W)`, `(H, W, B)` if it differs per band, or the field's shifted cube.
        camera: a `camera.toml` or a `Camera`, in place of the mask and the four arguments below.
        bands: the band count. By default that of the mask or the wavelengths, or else 28.
        step: the shift from one band to the next, in pixels. By default 2.
        direction: the way that longer wavelengths move: `right` (the default), `left`, `down` or `up`.
        wavelengths: a list in nm, a file that holds one, or `"FIRST:LAST"`.
        white: a frame of a white target, under the scenes' lamp and at their exposure. The camera keeps the
            lamp, the sensor's response and the vignetting, and its cubes are then reflectance.
        white_reflectance: the target's: a number, or a table of wavelengths and values. By default 1.
        out: a `camera.toml` to write.
        force: replace files that are in the way, and go on with frames that would be refused.

    Returns:
        The refined camera.

    Raises:
        CassiError: if the frames are too small or dark, or do not show this mask.
    """
    if frames is None and white is None:
        raise CassiError("There is nothing to calibrate from. Give a frame, or --white.")
    sources = [] if frames is None else as_list(frames)
    camera = CameraOptions(mask, camera, bands, step, direction, wavelengths).make(frame=[*sources, white][0])
    with claim(camera_files(out), [*sources, white, white_reflectance, *camera.files], force):
        camera = with_white(camera, white, white_reflectance, force=force)
        if sources:
            pages = [page for source in sources for page in frames_in(source, camera.raw_shape)]
            camera, pooled = read_series(pages, camera, force, max(len(sources), MOST_POOLED))
            camera = fit_camera(list(pooled.values()), camera, True)
        if out is not None:
            camera.write(out)
    return camera


def fit_camera(captures: Sequence[Capture], camera: Camera, always: bool) -> Camera:
    """The camera that best explains the captures. Unless `always`, it changes only if it is clearly off."""
    levelled = [without_black_level(capture, camera)[0] for capture in captures]
    if always:
        fitted = _refine(levelled, camera)
    else:
        fitted = _correct_if_clear(levelled, camera, camera.alignment != Alignment())
    if fitted is not camera:
        levelled = [without_black_level(capture, fitted)[0] for capture in captures]
    fitted = without_mask_offset(levelled, fitted)
    return fitted if any(fitted.alignment.halo) and not always else with_halo(levelled, fitted)


def overrule_if_clear(capture: Capture, camera: Camera) -> Camera:
    """A series' camera as it is, unless this one frame flatly contradicts it, as after a knock."""
    return _correct_if_clear([without_black_level(capture, camera)[0]], camera, True)


def _refine(captures: Sequence[Capture], camera: Camera) -> Camera:
    if camera.kind != SINGLE_DISPERSER:
        raise CassiError(f"Only a single disperser can be calibrated from its frames, not a {camera.kind}.")
    search = geometry.start_search(captures, camera)
    if search is None:
        raise CassiError(
            f"{captures[0].name} has too few lit pixels to calibrate from. Give frames in which the scene "
            "fills at least 64×64 pixels, or several frames."
        )
    change, _ = geometry.rough_fit(search.split()[0], _unknowns(camera))
    search, change = _confirmed_fit(captures, camera, search, change, _CONFIRMED)
    noise = geometry.estimate_noise(search, change, float(captures[0].frame.abs().max()))
    refined = replace(geometry.changed(camera, search, change), noise=noise)
    logger.info("Calibrated: %s. The noise is about %s.", geometry.describe(refined, camera), noise)
    return refined


def _correct_if_clear(captures: Sequence[Capture], camera: Camera, is_calibrated: bool) -> Camera:
    search = geometry.start_search(captures, camera) if camera.kind == SINGLE_DISPERSER else None
    if search is None or (is_calibrated and geometry.is_in_place(search, _unknowns(camera), _KNOCKED)):
        return camera
    change, gain = geometry.rough_fit(search.split()[0], _unknowns(camera), expect_none=is_calibrated)
    least = 0.75 * _OVERRULING if is_calibrated else _SUSPECT
    is_slight = change.abs().max() < _SLIGHT or gain < _PROMISING * least
    if is_slight or not geometry.weigh(search, change).exceeds(least):
        return camera
    search, change = _confirmed_fit(
        captures, camera, search, change, _OVERRULING if is_calibrated else _CONFIRMED
    )
    if not change.any():
        return camera
    corrected = geometry.changed(camera, search, change)
    logger.warning(
        "%s not match the camera as given, which is corrected: %s. --no-calibrate turns this off.",
        f"{captures[0].name} does" if len(captures) == 1 else "The frames do",
        geometry.describe(corrected, camera),
    )
    return corrected


def _unknowns(camera: Camera) -> tuple[int, ...]:
    """Lasers and a white frame measure the dispersion better than a scene can, and only the mask drifts."""
    is_measured = len(camera.lasers or ()) > 1 or camera.reflectance
    return (ACROSS, ALONG, TURN, BLUR_ACROSS) if is_measured else UNKNOWNS


def _confirmed_fit(
    captures: Sequence[Capture], camera: Camera, search: Search, change: Tensor, least: float
) -> tuple[Search, Tensor]:
    """From a rough change to the best one, less what the held-out patches do not confirm."""
    free = _unknowns(camera)
    if not camera.reflectance and _under_lines(captures, geometry.changed(camera, search, change)):
        # Moving the bands onto a lamp's lines explains a frame better, and gives every band a wrong label.
        lamp = Rows.of(
            captures[0], geometry.changed(camera, search, geometry.only(change, _CROSSWISE))
        ).lamp()
        lit = replace(lit_by(camera, lamp), alignment=camera.alignment)
        search, free = geometry.start_search(captures, lit) or search, tuple(set(free) & set(_CROSSWISE))
    fitted, held_out = search.split()
    change = (
        geometry.fine_fit(fitted, change) if free == UNKNOWNS else geometry.partial_fit(fitted, change, free)
    )
    if change[[ALONG, STRETCH]].any():
        without = geometry.only(change, (*_CROSSWISE, BLUR_ALONG))
        needed = _CONFIRMED if free == UNKNOWNS else _AGAINST_MEASURED
        change = change if geometry.weigh(held_out, change, without).exceeds(needed, errors=2) else without
    return search, change * (change.any() and geometry.weigh(held_out, change).exceeds(least, errors=2))


def _under_lines(captures: Sequence[Capture], camera: Camera) -> bool:
    """Whether the frames' light has lines, as that of a fluorescent lamp has."""
    if not max(camera.nominal_shifts):
        return False
    responses = [np.array(lit_by(camera, Rows.of(each, camera).lamp()).response) for each in captures[:3]]
    known = np.array(camera.response or 1.0)
    return bool(np.median([roughness(each / known.clip(0.02 * known.max())) for each in responses]) > _LINES)
