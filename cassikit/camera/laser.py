"""Building a camera from a lab's raw calibration images."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from cassikit.camera.alignment import MAX_BLUR, Alignment
from cassikit.camera.capture import as_list
from cassikit.camera.defects import without_hot_pixels
from cassikit.camera.dispersion import Curve
from cassikit.camera.geometry import Geometry, Wavelengths
from cassikit.camera.model import Camera
from cassikit.camera.options import CameraOptions
from cassikit.camera.pattern import mask_from_pattern
from cassikit.camera.region import Region, as_roi, chosen_region, lit_region, without_skirt
from cassikit.camera.registration import refine, search
from cassikit.camera.sensor import SLACK, Sensor
from cassikit.errors import CassiError
from cassikit.files.arrays import Floats, check_finite, read_image
from cassikit.files.sources import PathLike, Source, files_of, label
from cassikit.files.stored import times
from cassikit.files.wavelengths import LONGEST, SHORTEST
from cassikit.operators.directions import DIRECTIONS

logger = logging.getLogger(__name__)

#: The rim in pixels that is kept round a mask, since the optics blur light into it.
MARGIN = 2
_LEAST_CORRELATION = 0.5
# One laser's image is moved by the fraction of a pixel that the prism gave it, if that is over this.
_LEAST_FRACTION = 0.05


class Laser(NamedTuple):
    """One line, and the sensor's corrected image of the mask under it. `name` starts messages."""

    wavelength: float
    image: Floats
    name: str


def camera_from_laser(
    laser: Source | Sequence[Source],
    wavelength: float | Sequence[float],
    *,
    dark: Source | None = None,
    flat: Source | None = None,
    bands: int | None = None,
    step: float | None = None,
    direction: str | None = None,
    wavelengths: Wavelengths | None = None,
    roi: str | None = None,
    pattern: Source | None = None,
    out: PathLike | None = None,
    force: bool = False,
) -> Camera:
    """Build a camera from images of its mask, each under even light of one wavelength.

    The mask is the lit part of the images, less `dark` and over `flat`. The camera keeps both, and the mask's
    place on the sensor, so it takes raw frames of the same size. Several lasers give the direction, the curve
    and the tilt of the dispersion, and so each band's true wavelength. With one, those are assumed.

    Args:
        laser: the whole sensor's image, as a file or an array, or a list of them.
        wavelength: the light's wavelength in nm, or one for each image.
        dark: a frame taken with no light.
        flat: a frame of even light taken without the mask.
        bands: the band count. By default that of the wavelengths, or as many as the step allows, or else 28.
        step: the shift from one band to the next, in pixels. By default 2.
        direction: the way that longer wavelengths move: `right`, `left`, `down` or `up`. By default as the
            lasers show it, or else `right`.
        wavelengths: a list in nm, a file that holds one, or `"FIRST:LAST"`.
        roi: the sensor's rows and columns that the scene covers in the first band, as in `"16:144,24:152"`.
            By default, the lit part.
        pattern: the image that was sent to the DMD. It is registered to the lasers' image, and replaces it.
        out: a `camera.toml` to write.
        force: replace files that are in the way.

    Returns:
        The camera.

    Raises:
        CassiError: if an image is dark, the images disagree, or some wavelengths would fall off the sensor.
    """
    sources, lines = as_list(laser), np.atleast_1d(wavelength).astype(float).tolist()
    if len(sources) != len(lines) or len(set(lines)) < len(lines):
        raise CassiError(
            f"{len(sources)} laser images have {len(set(lines))} different wavelengths. Give "
            "--laser-wavelength once for each image, in the same order."
        )
    sensor = Sensor(_read_reference(dark, "dark image"), _read_reference(flat, "flat image"))
    lasers = [_read_laser(source, line, sensor) for source, line in zip(sources, lines, strict=True)]
    lasers.sort(key=lambda laser: laser.wavelength)
    if len(lasers) == 1:
        options = CameraOptions(None, None, bands, step, direction, wavelengths)
        camera, region = _from_one(lasers[0], options, roi)
    else:
        camera, region = _from_several(lasers, Geometry(bands, step, direction, wavelengths), roi)
    if pattern is not None:
        design = read_image(pattern, "pattern")
        check_finite(design, label(pattern, "pattern"))
        camera = replace(camera, mask=mask_from_pattern(design, camera.mask, label(pattern, "pattern")))
    origin = _origin(camera, region, lasers[0])
    logger.info("The mask is %s. --roi %s gives another the same crop.", times(camera.size), as_roi(region))
    files = tuple(
        file for source in (wavelengths, *sources, dark, flat, pattern) for file in files_of(source)
    )
    camera = replace(camera, sensor=replace(sensor, origin=origin), files=files)
    if out is not None:
        camera.write(out, force)
    return camera


def _read_reference(source: Source | None, role: str) -> Floats | None:
    if source is None:
        return None
    image = read_image(source, role)
    check_finite(image, label(source, role))
    return image


def _read_laser(source: Source, wavelength: float, sensor: Sensor) -> Laser:
    name = label(source, "laser image")
    if not SHORTEST <= wavelength <= LONGEST:
        raise CassiError(f"--laser-wavelength {wavelength:g} is out of range. Give it in nm.")
    # An open cell that saturates is still open.
    image, valid, _ = sensor.correct(read_image(source, "laser image"), name)
    if image.max() <= 0:
        raise CassiError(
            f"{name} holds no light. Check the file, and that it is not swapped with the dark one."
        )
    image = without_hot_pixels(image, name)
    if not valid.all():
        image = np.where(valid, image, ndimage.median_filter(image, 3))
    return Laser(wavelength, image, name)


def _from_one(laser: Laser, options: CameraOptions, roi: str | None) -> tuple[Camera, Region]:
    """The camera with the dispersion that the options describe, and where its first band lies."""
    camera = replace(options, mask=np.ones((1, 1))).make()
    first, last = camera.wavelengths[0], camera.wavelengths[-1]
    slack = (last - first) / max(camera.bands - 1, 1)
    if not first - slack <= laser.wavelength <= last + slack:
        raise CassiError(
            f"--laser-wavelength {laser.wavelength:g} is outside the camera's {first:g}–{last:g} nm. "
            "Give it in nm, and check --wavelengths."
        )
    shift = float(np.interp(laser.wavelength, camera.wavelengths, camera.band_shifts))
    travel = round(shift) * np.array(DIRECTIONS[camera.direction])
    if abs(fraction := round(shift) - shift) > _LEAST_FRACTION:
        alignment = Alignment(shift=(0, fraction)).upright(camera.direction, back=True).rounded()
        camera = replace(camera, alignment=alignment)
    region = lit_region(laser.image)
    if roi is not None:
        region = _moved(chosen_region(roi, ndimage.shift(laser.image, -travel, order=0), camera.axis), travel)
    mask = laser.image[region]
    even = np.ptp(np.diff(camera.wavelengths, append=last + slack)) < 0.01
    logger.warning(
        "One laser cannot show the dispersion. The bands are taken to lie %g px apart (%s, with no tilt), %s "
        "from %g to %g nm. Give three lasers to measure it.",
        *(camera.step, camera.direction),
        *("and evenly, which is wrong for a prism," if even else "at the set wavelengths", first, last),
    )
    # Speckle stands above the level of an open cell.
    mask = np.clip(mask / _open_level(mask), 0, 1)
    return replace(camera, mask=mask, lasers=(laser.wavelength,)), _moved(region, -travel)


def _from_several(lasers: Sequence[Laser], asked: Geometry, roi: str | None) -> tuple[Camera, Region]:
    """The camera with the dispersion that the lasers show, and where its first band lies."""
    places = np.array([_place(laser, lasers[len(lasers) // 2]) for laser in lasers])
    curve = Curve.fit([laser.wavelength for laser in lasers], places)
    if asked.direction not in (None, curve.direction):
        raise CassiError(
            f"The lasers show longer wavelengths moving {curve.direction}, not {asked.direction}. Leave out "
            "--direction, or check the order of each --laser-wavelength."
        )
    bands = curve.bands(asked)
    # Each laser has its own speckle, and meets the pixels at its own fraction, so the mean is the best image.
    moves = curve.place(bands.wavelengths[0]) - places
    shifted = (
        ndimage.shift(_normalised(laser.image), move, order=5, mode="grid-constant")
        for laser, move in zip(lasers, moves, strict=True)
    )
    image = np.mean(list(shifted), 0)
    # A spectrum that is linear between the bands smears each band's mask by this variance.
    spacing = bands.shifts[-1] / (len(bands.shifts) - 1) if bands.shifts else bands.step
    smear = max(spacing**2 - 1, 0) / 6
    blur = [0.0, round(min(math.sqrt(smear), MAX_BLUR), 3)]
    camera = Camera(image, bands.wavelengths, bands.step, curve.direction, bands.shifts, lasers=curve.lines)
    alignment = Alignment(tilt=curve.tilt, blur=(blur[1 - camera.axis], blur[camera.axis]), cubic=True)
    region = (
        without_skirt(image, lit_region(image)) if roi is None else chosen_region(roi, image, camera.axis)
    )
    mask = np.pad(image, MARGIN)[tuple(slice(span.start, span.stop + 2 * MARGIN) for span in region)]
    logger.info(
        "The lasers give %d bands from %.1f to %.1f nm, over %.1f px (%s), with a tilt of %.2f°.",
        *(camera.bands, bands.wavelengths[0], bands.wavelengths[-1], max(camera.band_shifts)),
        *(curve.direction, curve.tilt),
    )
    if len(lasers) == 2:
        logger.warning("Two lasers cannot show the curve, so it is taken to be a prism's. Give a third.")
    return replace(camera, mask=mask.clip(0) / _open_level(mask), alignment=alignment, margin=MARGIN), region


def _place(laser: Laser, reference: Laser) -> tuple[float, float]:
    """Where the centre of the reference's mask lies in a laser's image."""
    if laser.image.shape != reference.image.shape:
        raise CassiError(
            f"{laser.name} is {times(laser.image.shape)}, but another is {times(reference.image.shape)}. "
            "Record all with the same region of the sensor."
        )
    template = reference.image[lit_region(reference.image)]
    match = refine(template, laser.image, search(template, laser.image).placement, shift_only=True)
    if match.correlation < _LEAST_CORRELATION:
        raise CassiError(
            f"{laser.name} does not show the mask that is in the image at {reference.wavelength:g} nm. "
            "Record every laser through one mask, evenly lit."
        )
    return match.placement.row, match.placement.column


def _normalised(image: Floats) -> Floats:
    """An image of a mask, with its surround at 0 and its lit part at a mean of 1."""
    region = lit_region(image)
    surround = np.ones(image.shape, bool)
    surround[tuple(slice(max(span.start - SLACK, 0), span.stop + SLACK) for span in region)] = False
    image = image - (np.median(image[surround]) if surround.any() else 0)
    return image / image[region].mean()


def _open_level(mask: Floats) -> float:
    return float(np.quantile(mask[mask > 0], 0.995))


def _moved(region: Region, travel: Sequence[int] | np.ndarray) -> Region:
    rows, columns = (slice(span.start + by, span.stop + by) for span, by in zip(region, travel, strict=True))
    return rows, columns


def _origin(camera: Camera, region: Region, laser: Laser) -> tuple[int, int]:
    """Where a frame starts on the sensor, given where the first band lies."""
    spare = np.subtract(camera.frame_shape, camera.mask.shape)
    corner = np.array([span.start for span in region]) + spare * np.minimum(DIRECTIONS[camera.direction], 0)
    top, left = origin = corner - camera.margin
    if corner.min() < 0 or (origin + camera.frame_shape - laser.image.shape).max() > SLACK:
        rows, columns = lit_region(laser.image)
        raise CassiError(
            f"{laser.name} shows the mask at row {rows.start}, column {columns.start}, so other wavelengths "
            "would fall off the sensor. Give the whole sensor's image, and check --wavelengths, --direction "
            "and --step. A mask that is cropped already needs no `cassikit mask`: give it as --mask."
        )
    return int(top), int(left)
