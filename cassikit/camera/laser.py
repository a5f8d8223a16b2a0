"""Building a camera from a lab's raw calibration images."""

import logging
from dataclasses import replace

import numpy as np

from cassikit.camera.defects import without_hot_pixels
from cassikit.camera.geometry import Wavelengths
from cassikit.camera.model import Camera
from cassikit.camera.options import CameraOptions
from cassikit.camera.sensor import Sensor
from cassikit.errors import CassiError
from cassikit.files.arrays import Floats, check_finite, read_image
from cassikit.files.sources import PathLike, Source, files_of, label
from cassikit.files.stored import times
from cassikit.operators.directions import DIRECTIONS

logger = logging.getLogger(__name__)


def camera_from_laser(
    laser: Source,
    wavelength: float,
    *,
    dark: Source | None = None,
    flat: Source | None = None,
    bands: int | None = None,
    step: float | None = None,
    direction: str | None = None,
    wavelengths: Wavelengths | None = None,
    out: PathLike | None = None,
    force: bool = False,
) -> Camera:
    """Build a camera from an image of its mask under even light of one wavelength.

    The mask is the lit part of that image, less `dark` and over `flat`. The camera keeps both, and the mask's
    place on the sensor, so it takes raw frames of the same size.

    Args:
        laser: the whole sensor's image, as a file or an array.
        wavelength: the light's wavelength, in nm.
        dark: a frame taken with no light.
        flat: a frame of even light taken without the mask.
        bands: the band count. By default that of the mask or the wavelengths, or else 28.
        step: the shift from one band to the next, in pixels. By default 2.
        direction: the way that longer wavelengths move: `right` (the default), `left`, `down` or `up`.
        wavelengths: a list in nm, a file that holds one, or `"FIRST:LAST"`.
        out: a `camera.toml` to write.
        force: replace files that are in the way.

    Returns:
        The camera.

    Raises:
        CassiError: if the image is dark, or the other wavelengths would fall off the sensor.
    """
    name, sources = label(laser, "laser image"), {"dark": dark, "flat": flat}
    images = {
        role: read_image(source, f"{role} image") for role, source in sources.items() if source is not None
    }
    for role, values in images.items():
        check_finite(values, label(sources[role], f"{role} image"))
    sensor = Sensor(images.get("dark"), images.get("flat"))
    # An open cell that saturates is still open.
    image, valid, _ = sensor.correct(read_image(laser, "laser image"), name)
    if image.max() <= 0:
        raise CassiError(
            f"{name} holds no light. Check the file, and that it is not swapped with the dark one."
        )
    image = without_hot_pixels(image, name)
    region = lit_region(image)
    mask, valid = image[region], valid[region]
    if not valid.all():
        from scipy.ndimage import median_filter

        mask = np.where(valid, mask, median_filter(mask, 3))
    # Speckle stands above the level of an open cell.
    mask = np.clip(mask / np.quantile(mask[mask > 0], 0.995), 0, 1)
    camera = CameraOptions(mask, None, bands, step, direction, wavelengths).make()
    origin = _origin(camera, (region[0].start, region[1].start), wavelength)
    if min(origin) < 0:
        raise CassiError(
            f"{name} shows the mask at row {region[0].start}, column {region[1].start}, so other wavelengths "
            "would fall off the sensor. Give the whole sensor's image, and check --direction and --step. "
            "A mask that is cropped already needs no `cassikit mask`: give it as --mask."
        )
    logger.info("The mask is %s, and a frame starts at row %d, column %d.", times(mask.shape), *origin)
    files = (*camera.files, *(file for source in (laser, dark, flat) for file in files_of(source)))
    camera = replace(camera, sensor=replace(sensor, origin=origin), files=files)
    if out is not None:
        camera.write(out, force)
    return camera


def lit_region(image: Floats) -> tuple[slice, slice]:
    """The rows and columns that the aperture covers, in an image of a mask on a dark surround."""
    spans = []
    for axis in (1, 0):
        profile = image.mean(axis)
        # A level that darkness shares, such as a dark frame left in, is not light.
        floor, top = min(profile.min(), np.quantile(image, 0.02)), np.quantile(profile, 0.98)
        lit = np.flatnonzero(profile >= floor + 0.25 * (top - floor))
        spans.append(slice(int(lit[0]), int(lit[-1]) + 1))
    return spans[0], spans[1]


def _origin(camera: Camera, corner: tuple[int, int], wavelength: float) -> tuple[int, int]:
    """Where a frame starts on the sensor, given where the mask's corner is at one wavelength."""
    slack = np.ptp(camera.wavelengths) / max(camera.bands - 1, 1)
    if not camera.wavelengths[0] - slack <= wavelength <= camera.wavelengths[-1] + slack:
        raise CassiError(
            f"--laser-wavelength {wavelength:g} is outside the camera's {camera.wavelengths[0]:g}–"
            f"{camera.wavelengths[-1]:g} nm. Give it in nm, and check --wavelengths."
        )
    shift = round(float(np.interp(wavelength, camera.wavelengths, camera.band_shifts)))
    spare = np.subtract(camera.frame_shape, camera.mask.shape)
    before = {0: (0, 0), 1: (shift, shift), -1: spare - shift}
    top, left = (
        corner[axis] - before[sense][axis] for axis, sense in enumerate(DIRECTIONS[camera.direction])
    )
    return int(top), int(left)
