"""A mask from the pattern that was sent to a DMD or an etcher, placed and blurred as a laser shows it."""

import logging
import math

import numpy as np
from scipy import ndimage

from cassikit.camera.registration import Array, Match, Placement, refine, search
from cassikit.errors import CassiError

logger = logging.getLogger(__name__)

# The side, in the pattern's pixels, of the part that the coarse search looks for.
_WINDOW = 40
# The lit part of the mask is taken to span between these shares of the pattern.
_LEAST_SHOWN, _MOST_SHOWN = 0.3, 1.15
_LEAST_CORRELATION = 0.6
# The σ in pixels over which the laser's speckle is averaged out of the mask's brightness.
_SHADING = 8.0


def mask_from_pattern(pattern: Array, seen: Array, name: str) -> Array:
    """The pattern as the sensor sees it, free of the noise and speckle in the laser's image `seen`."""
    from scipy.optimize import minimize_scalar

    if np.ptp(pattern) == 0:
        raise CassiError(f"{name} is constant. Give the image that was sent to the DMD.")
    pattern, (placement, correlation) = _find((pattern - pattern.min()) / np.ptp(pattern), seen)
    if correlation < _LEAST_CORRELATION:
        raise CassiError(
            f"{name} is not in the laser image. Check that it is the pattern that was shown, with the open "
            "cells high and under 3 times as wide as the lit part."
        )
    sharp = _rendered(pattern, placement, seen.shape)

    def blurred(sigma: float) -> Array:
        return ndimage.gaussian_filter(sharp, (0.01 + sigma) * len(sharp) / len(seen), mode="nearest")

    def misfit(sigma: float) -> float:
        return float(np.square(_shaded(_binned(blurred(sigma), seen.shape), seen) - seen).mean())

    sigma = minimize_scalar(misfit, bounds=(0, 3), method="bounded", options={"xatol": 0.01}).x
    logger.info(
        "A pixel of the pattern covers %.3f of the sensor's, turned by %.2f° and blurred by %.2f px.",
        *(1 / placement.scale, -placement.angle, sigma),
    )
    mask = _shaded(_binned(blurred(sigma), seen.shape), seen)
    # The pattern knows nothing of the field's edge, or of dust. There the laser's own image stands.
    differs = np.abs(ndimage.gaussian_filter(seen - mask, 1.0)) > 0.2 * np.quantile(mask, 0.9)
    inner = np.zeros(seen.shape, bool)
    inner[3:-3, 3:-3] = True
    return np.where(inner & ~ndimage.binary_dilation(differs), mask, seen)


def _find(pattern: Array, seen: Array) -> tuple[Array, Match]:
    """The pattern, mirrored or turned as the optics show it, and where the laser's image lies in it."""
    found = []
    for turned in (np.rot90(side, turns) for side in (pattern, pattern.T) for turns in range(4)):
        whole = float(np.divide(turned.shape, seen.shape).min())
        scales = whole * np.exp(np.arange(math.log(_LEAST_SHOWN), math.log(_MOST_SHOWN), 0.025))
        found.append((turned, search(seen, turned, scales.tolist(), window=_WINDOW)))
    pattern, match = max(found, key=lambda pair: pair[1].correlation)
    # A slight error of scale or angle is many cells at the edge, so the view widens by steps.
    side = _WINDOW / match.placement.scale
    while True:
        top, left = (max(int((length - side) / 2), 0) for length in seen.shape)
        match = refine(seen[top : len(seen) - top, left : seen.shape[1] - left], pattern, match.placement)
        if top == left == 0 or match.correlation < _LEAST_CORRELATION:
            return pattern, match
        side *= 3


def _rendered(pattern: Array, placement: Placement, shape: tuple[int, ...]) -> Array:
    """The pattern's square cells on a grid that is finer than the sensor's."""
    fine = int(np.clip(math.sqrt(2**22 / math.prod(shape)), 2, 8))
    points = placement._replace(scale=placement.scale / fine).points((shape[0] * fine, shape[1] * fine))
    return ndimage.map_coordinates(pattern, points, np.float32, order=0, mode="grid-constant")


def _binned(image: Array, shape: tuple[int, ...]) -> Array:
    return image.reshape(shape[0], -1, shape[1], len(image) // shape[0]).mean((1, 3))


def _shaded(pattern: Array, seen: Array) -> Array:
    """The pattern with the closed cells' leak and the slow changes of brightness that the laser shows."""
    top, left = (side // 8 for side in seen.shape)
    middle = np.s_[top : len(seen) - top, left : seen.shape[1] - left]
    contrast, leak = np.polyfit(pattern[middle].ravel(), seen[middle].ravel(), 1)
    mask = contrast * pattern + max(leak, 0)
    lit = ndimage.minimum_filter(ndimage.maximum_filter(seen, 9), 13, mode="constant") > 0.1 * seen.max()
    measured, drawn = (ndimage.gaussian_filter(image * lit, _SHADING) for image in (seen, mask))
    return mask * measured / (drawn + 1e-9)
