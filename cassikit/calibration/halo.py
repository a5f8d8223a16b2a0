"""Finding how much of a frame's light has lost the mask's pattern, as light that is out of focus does.

A method that is not told of it explains such light by a greyer spectrum, or by a ghost beside the object.
"""

import logging
import statistics
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from cassikit.calibration.geometry import start_search
from cassikit.calibration.levels import pattern_depth, weighted_median
from cassikit.calibration.locate import white_frame
from cassikit.camera.alignment import MAX_HALO
from cassikit.camera.capture import Capture
from cassikit.camera.model import SINGLE_DISPERSER, Camera

logger = logging.getLogger(__name__)

# Dimmer patches than this share of the brightest show the black level and glare, more than the halo.
_LIT = 0.08
# The errors of one object's patches go together, so with fewer lit patches it could pass for a halo.
_FEWEST, _MOST = 150, 600
# A smaller share does little harm, and a scene's texture can pass for it.
_LEAST = 0.08
# Real captures' shares have quartiles up to 0.8 apart. A fence of thin objects gives over 1.2, and a bias.
_SCATTER = 1.0
# How far a patch's share strays whatever its noise, and the growth to the corners that is to be expected.
_STRAY, _GROWTH = 0.1, 1.0


def with_halo(captures: Sequence[Capture], camera: Camera) -> Camera:
    """The camera with the halo that the captures clearly show, or as it is. They have no black level."""
    # Through a mask of both signs, light without the pattern cancels.
    if camera.kind != SINGLE_DISPERSER or camera.is_signed:
        return camera
    # Either measure can be misled by a scene's texture, but seldom both. The quick one comes first.
    if statistics.median(_missing_depth(capture, camera) for capture in captures) < _LEAST:
        return camera
    search = start_search(captures, camera)
    if search is None:
        return camera
    light = search.patches.values.mean((1, 2))
    lit = (light > _LIT * light.max().abs()).nonzero()[:_MOST, 0]
    if len(lit) < _FEWEST:
        return camera
    patches = search.patches.select(lit)
    shares, variances = patches.plain_shares(patches.images(search.start))
    typical, error = weighted_median(shares, variances + (_STRAY / 2) ** 2)
    if typical - 4 * error < _LEAST or shares.quantile(0.75) - shares.quantile(0.25) > _SCATTER:
        return camera
    half = torch.tensor(patches.masks.shape[1:]) / 2  # The frame's ends are lit from the mask's edge.
    distances = search.positions[lit].clamp(-half, half).square().sum(1) / search.radius**2
    centre, growth = _robust_line(distances, shares, variances + _STRAY**2)
    halo = round(min(max(centre, 0), MAX_HALO), 2), round(max(growth, 0), 2)
    logger.warning(
        "About %.0f%% of the light misses the mask's pattern, which is allowed for.", 100 * typical
    )
    return replace(camera, alignment=camera.alignment.model_copy(update={"halo": halo}))


def _missing_depth(capture: Capture, camera: Camera) -> float:
    """How much shallower the pattern is in the frame's bright strips than it would be with no halo."""
    sharp = replace(camera, response=None, alignment=camera.alignment.model_copy(update={"halo": (0, 0)}))
    images = capture.frame, white_frame(capture.operator(sharp)), capture.weights
    frame, white, valid = map(camera.along_rows, images)
    return 1 - pattern_depth(frame, white, valid, least_light=_LIT)[0]


def _robust_line(x: Tensor, y: Tensor, variances: Tensor) -> list[float]:
    """The intercept and the slope, by least squares that heeds outliers less in each round."""
    design, weights = torch.stack([torch.ones_like(x), x], 1).to(y), 1 / variances
    prior = y.new_tensor([0, _GROWTH**-2]).diag()
    for _ in range(8):
        line = torch.linalg.solve(design.T * weights @ design + prior, design.T * weights @ y)
        weights = 1 / (variances + (y - design @ line).square())
    return line.tolist()
