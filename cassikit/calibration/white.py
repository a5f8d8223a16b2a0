"""What a white target's frame tells: the lamp times the sensor's response, vignetting, and geometry."""

import logging
import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F

from cassikit.calibration import geometry
from cassikit.calibration.descent import Array, descend
from cassikit.calibration.lamp import Lamp, Rows, lit_by, smeared
from cassikit.calibration.locate import white_frame
from cassikit.calibration.screening import read_series
from cassikit.calibration.search import ACROSS, ALONG, TURN
from cassikit.calibration.shading import shading
from cassikit.camera.alignment import MAX_BLUR
from cassikit.camera.capture import Capture
from cassikit.camera.model import SINGLE_DISPERSER, Camera
from cassikit.camera.straight import Straightening
from cassikit.errors import CassiError
from cassikit.files.curves import read_curves
from cassikit.files.sources import Source, files_of, label

logger = logging.getLogger(__name__)

Reflectance = float | Source
# A change of geometry must take this share off the held-out pixels' squared residual.
_LEAST_GAIN = 0.03
# The degree of the vignetting's polynomial, and its limits as shares of its mean.
_DEGREE, _DARKEST, _BRIGHTEST = 6, 0.02, 5.0
# As shares of the white's light: what may lie beyond the bands, and what makes a band dim, against the most.
_MOST_BEYOND, _DIM = 0.02, 0.01
# A frame is no even target's if, over squares of this side, it differs from one's by more than this share.
_SQUARE, _MOST_UNEVEN = 6, 0.05
_FEWEST_ROWS = 12


def with_white(
    camera: Camera,
    white: Source | None,
    reflectance: Reflectance | None = None,
    refine: bool = True,
    force: bool = False,
) -> Camera:
    """The camera in whose cubes the target of a white frame has its own reflectance.

    With `refine`, the frame also corrects the geometry, as far as its held-out pixels confirm.
    """
    if white is None:
        if reflectance is not None:
            raise CassiError("--white-reflectance describes a white frame. Give that too, as --white.")
        return camera
    if camera.kind != SINGLE_DISPERSER:
        raise CassiError(
            f"--white needs a single disperser, not a {camera.kind}. Give a camera for each shot."
        )
    if camera.size[1 - camera.axis] < _FEWEST_ROWS or not max(camera.nominal_shifts):
        raise CassiError(f"--white needs a mask {_FEWEST_ROWS} pixels or more across, and a step above 0.")
    target = _target(reflectance, camera)
    given = replace(camera, response=None, centroids=None, reflectance=False)
    given, captures = read_series([white], given, force)
    capture = captures[0]._replace(name=label(white, "white frame"))
    found = given
    if refine:
        # Uneven light would hide part of what a change gains.
        evened = _recentred(capture, _aligned(capture, _vignetted(capture, given)))
        found = replace(given, alignment=smeared(evened, given.alignment.blur[given.axis]).alignment)
        if found.alignment != given.alignment:
            logger.info("The white frame shows that %s.", geometry.describe(found, given))
    found = _vignetted(capture, _vignetted(capture, found))
    _check(capture, found, force)
    files = (*camera.files, *files_of(white), *files_of(reflectance))
    return replace(found, response=tuple(np.array(found.response) / target), reflectance=True, files=files)


def _target(reflectance: Reflectance | None, camera: Camera) -> Array:
    """The target's reflectance in each band."""
    if isinstance(reflectance, str):
        with suppress(ValueError):
            reflectance = float(reflectance)
    if reflectance is None or isinstance(reflectance, int | float | np.number):
        values = np.full(camera.bands, 1.0 if reflectance is None else reflectance, float)
    else:
        values = read_curves(reflectance, "white's reflectance", 1, camera.wavelengths).at(
            camera.wavelengths
        )[0]
    if not (values.min() > 0 and values.max() <= 1.5):
        raise CassiError(
            f"--white-reflectance runs from {values.min():g} to {values.max():g}. Give a share above 0, such "
            "as 0.95, not a percentage."
        )
    return values


def _vignetted(capture: Capture, camera: Camera) -> Camera:
    """The camera with the white's light as its response, and the light's unevenness in its mask."""
    lamp = Rows.of(capture, camera).lamp()
    if not lamp.power.any():
        raise CassiError(f"{capture.name} does not show the mask. Give a capture of an evenly lit target.")
    lit = lit_by(camera, lamp)
    straight = Straightening.of([lit])
    level = straight.capture(capture)
    operator = level.operator(straight.camera(lit))
    field = straight.back(
        shading(level.frame, operator, torch.ones(1, *operator.scene_shape), _DEGREE)
    ).numpy()
    weights = np.abs(camera.mask).reshape(-1, *field.shape).mean(0)
    mean = float(np.average(field, weights=weights))
    mask = camera.mask * (field / mean).clip(_DARKEST, _BRIGHTEST)
    return replace(lit, mask=mask, response=tuple(np.array(lit.response) * mean))


def _aligned(capture: Capture, camera: Camera) -> Camera:
    """The camera with the mask's place across the dispersion, its angle and blur, and the tilt refitted.

    A move along the dispersion, or another step, would only be taken for another lamp.
    """
    start = camera.alignment.upright(camera.direction)
    radius, span = math.hypot(*camera.mask.shape[-2:]) / 2, max(camera.nominal_shifts)

    def moved(change: Array, cubic: bool) -> Camera:
        across, turn, tilt, blur = change.tolist()
        fields = {
            "shift": (start.shift[0] + across, start.shift[1]),
            "rotation": start.rotation + math.degrees(turn / radius),
            "tilt": float(np.clip(start.tilt + math.degrees(tilt / span), -20, 20)),
            "blur": (min(math.sqrt(max(start.blur[0] ** 2 + blur, 0)), MAX_BLUR), start.blur[1]),
            "cubic": cubic,
        }
        return replace(camera, alignment=start.model_copy(update=fields).upright(camera.direction, back=True))

    def cost(trial: Camera, held_out: bool) -> float:
        return float(np.square(Rows.of(capture, trial, held_out).residual()).sum())

    starts = [np.zeros(4)]
    if search := geometry.start_search([capture], camera):
        starts.append(
            np.pad(
                geometry.rough_fit(search, (ACROSS, ALONG, TURN))[0][[ACROSS, TURN]].double().numpy(), (0, 2)
            )
        )
    change = min(starts, key=lambda change: cost(moved(change, start.cubic), False))
    least = np.array([-np.inf, -np.inf, -np.inf, -(start.blur[0] ** 2)])

    def fitted(cubic: bool) -> Camera:
        found = descend(lambda change: Rows.of(capture, moved(change, cubic)).residual(), change, least)
        return moved(np.where(np.abs(found) < 0.02, 0, found), cubic)

    options = map(fitted, {True, start.cubic})
    best = min(options, key=lambda option: cost(option, False))
    if cost(best, True) > (1 - _LEAST_GAIN) * cost(camera, True):
        return camera
    return replace(best, alignment=best.alignment.rounded())


def _recentred(capture: Capture, camera: Camera) -> Camera:
    """The camera with its mask moved along the dispersion, if both ends of the light have moved alike."""
    lamp, span = Rows.of(capture, camera).lamp(), max(camera.nominal_shifts)
    first, last = lamp.ends()
    along = (first + last - span) / 2
    if abs(along) < 1 or not span - 1 < last - first < span + camera.lag + 1:
        return camera
    upright = camera.alignment.upright(camera.direction)
    shift = upright.shift[0] + upright.slope * along, upright.shift[1] + along
    alignment = upright.model_copy(update={"shift": shift}).upright(camera.direction, back=True)
    moved = replace(camera, alignment=alignment.rounded())
    before, after = (_beyond(Rows.of(capture, each, held_out=True).lamp(), each) for each in (camera, moved))
    return moved if after < before / 2 else camera


def _beyond(lamp: Lamp, camera: Camera) -> float:
    """The share of the light that no band stands for."""
    inside = lamp.within(-camera.lag, max(camera.nominal_shifts) + camera.lag)
    return 1 - inside.power.sum() / max(lamp.power.sum(), 1e-30)


def _unevenness(capture: Capture, camera: Camera) -> float:
    """How far the frame is from an even target's, after any black level, as a share of its brightness."""
    expected = white_frame(capture.operator(camera))
    left = capture.frame - expected
    left = (left - left[capture.weights > 0].median()) * capture.weights
    left, expected = F.avg_pool2d(torch.stack([left, expected]), _SQUARE)
    return float(left.norm() / expected.norm())


def _check(capture: Capture, camera: Camera, force: bool) -> None:
    """Refuse a frame that is no even target's, and say where reflectance will be unreliable."""
    beyond = _beyond(Rows.of(capture, camera).lamp(), camera)
    if beyond > _MOST_BEYOND:
        logger.warning(
            "%s has %.0f%% of its light beyond the camera's %.0f–%.0f nm. Widen --wavelengths.",
            *(capture.name, 100 * beyond, camera.wavelengths[0], camera.wavelengths[-1]),
        )
    if (share := _unevenness(capture, camera)) > _MOST_UNEVEN:
        fault = (
            f"{capture.name} is not that of an even target through this camera: it is uneven by {share:.0%}. "
            "Fill the view with the target, and give the camera all the wavelengths that it passes."
        )
        if not force:
            raise CassiError(f"{fault} Give --force to go on in spite of it.")
        logger.warning("%s", fault)
    response = np.array(camera.response)
    if dim := [f"{nm:.0f}" for nm in np.array(camera.wavelengths)[response < _DIM * response.max()]]:
        logger.warning(
            "%s has almost no light at %s nm, where reflectance is a guess.", capture.name, ", ".join(dim)
        )
