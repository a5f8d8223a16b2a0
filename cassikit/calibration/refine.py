"""Self-calibration: correcting a camera from its own captures."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cassikit.calibration import geometry
from cassikit.calibration.locate import place
from cassikit.calibration.offsets import without_black_level, without_mask_offset
from cassikit.calibration.patches import COLUMNS, ROWS
from cassikit.calibration.screening import screen
from cassikit.calibration.search import Search
from cassikit.camera.alignment import Alignment
from cassikit.camera.capture import Capture, as_list, check_fit, read_capture
from cassikit.camera.file import camera_files
from cassikit.camera.geometry import Wavelengths
from cassikit.camera.model import SINGLE_DISPERSER, Camera
from cassikit.camera.options import CameraOptions
from cassikit.errors import CassiError
from cassikit.files.outputs import claim
from cassikit.files.sources import PathLike, Source

logger = logging.getLogger(__name__)

# In the units of `Evidence`. A camera that is right shows under 0.02, and one a quarter-pixel off over 0.1.
_CLEAR = 0.08
# A rough change is worth refining if it shows this share of the gain that is needed.
_SUSPECT = 0.625
# Against a camera that was fitted to several frames, one of them alone still shows a gain of up to 0.05.
_OVERRULING = 0.15
#: Of a longer series, this many frames are pooled.
MOST_POOLED = 8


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
    force: bool = False,
) -> Camera:
    """Find the camera that frames show: the mask's shift, rotation and blur, the dispersion, and the noise.

    Args:
        frames: a file or an array, or a list of one camera's frames, which are pooled.
        mask: a file or array: `(H, W)`, `(H, W, B)` if it differs per band, or the field's shifted cube.
        camera: a `camera.toml` or a `Camera`, in place of the mask and the four arguments below.
        bands: the band count. By default that of the mask or the wavelengths, or else 28.
        step: the shift from one band to the next, in pixels. By default 2.
        direction: the way that longer wavelengths move: `right` (the default), `left`, `down` or `up`.
        wavelengths: a list in nm, a file that holds one, or `"FIRST:LAST"`.
        out: a `camera.toml` to write.
        force: replace files that are in the way, and go on with frames that would be refused.

    Returns:
        The refined camera.

    Raises:
        CassiError: if the frames are too small or dark, or do not show this mask.
    """
    sources = as_list(frames)
    camera = CameraOptions(mask, camera, bands, step, direction, wavelengths).make(frame=sources[0])
    with claim(camera_files(out), [*sources, *camera.files], force):
        camera, pooled = read_series(sources, camera, force, len(sources))
        camera = fit_camera(list(pooled.values()), camera, True)
        if out is not None:
            camera.write(out)
    return camera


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


def fit_camera(captures: Sequence[Capture], camera: Camera, always: bool) -> Camera:
    """The camera that best explains the captures. Unless `always`, it changes only if it is clearly off."""
    levelled = [without_black_level(capture, camera)[0] for capture in captures]
    if always:
        fitted = _refine(levelled, camera)
    else:
        fitted = _correct_if_clear(
            levelled, camera, _CLEAR if camera.alignment == Alignment() else _OVERRULING
        )
    if fitted is not camera:
        levelled = [without_black_level(capture, fitted)[0] for capture in captures]
    return without_mask_offset(levelled, fitted)


def overrule_if_clear(capture: Capture, camera: Camera) -> Camera:
    """A series' camera as it is, unless this one frame flatly contradicts it, as after a knock."""
    return _correct_if_clear([without_black_level(capture, camera)[0]], camera, _OVERRULING)


def _refine(captures: Sequence[Capture], camera: Camera) -> Camera:
    if camera.kind != SINGLE_DISPERSER:
        raise CassiError(f"Only a single disperser can be calibrated from its frames, not a {camera.kind}.")
    search = _search(captures, camera)
    if search is None:
        raise CassiError(
            f"{captures[0].name} has too few lit pixels to calibrate from. Give frames in which the scene "
            "fills at least 64×64 pixels, or several frames."
        )
    change = geometry.fine_fit(search, geometry.rough_fit(search))
    noise = geometry.estimate_noise(search, change, float(captures[0].frame.abs().max()))
    refined = replace(geometry.changed(camera, search, change), noise=noise)
    logger.info("Calibrated: %s. The noise is about %s.", describe(refined, camera), noise)
    return refined


def _correct_if_clear(captures: Sequence[Capture], camera: Camera, least_gain: float) -> Camera:
    search = _search(captures, camera) if camera.kind == SINGLE_DISPERSER else None
    if search is None:
        return camera
    change = geometry.rough_fit(search)
    if not geometry.weigh(search, change).exceeds(_SUSPECT * least_gain):
        return camera
    change = geometry.fine_fit(search, change)
    if not geometry.weigh(search, change).exceeds(least_gain):
        return camera
    corrected = geometry.changed(camera, search, change)
    logger.warning(
        "%s not match the camera as given, which is corrected: %s. --no-calibrate turns this off.",
        f"{captures[0].name} does" if len(captures) == 1 else "The frames do",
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
