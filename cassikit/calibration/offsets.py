"""Taking out of a frame, and out of its mask, what is not the scene's light."""

import logging
import statistics
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from cassikit.calibration.levels import black_level, pattern_depth, stray_light, unlit_level
from cassikit.calibration.locate import white_frame
from cassikit.camera.capture import Capture
from cassikit.camera.model import SINGLE_DISPERSER, Camera

logger = logging.getLogger(__name__)

# A smaller share of the mask's peak cannot be told from the scene's own texture.
_LEAST_OFFSET = 0.012
# A pixel is hardly lit if it gets under this share of its column's mean light.
_RIM = 0.25


def without_black_level(capture: Capture, camera: Camera) -> tuple[Capture, float]:
    """The capture less the black level that it shows, and that level. A camera's own level is trusted."""
    # A mask of both signs stands for a difference of two exposures, which has none.
    if camera.sensor.black_level is not None or camera.is_signed:
        return capture, 0.0
    images = (
        capture.frame * capture.gain,
        white_frame(capture.operator(camera)) * capture.gain,
        capture.weights,
    )
    level = unlit_level(*images) if camera.margin else None
    if level is None:
        level = black_level(*map(camera.along_rows, images))
    if not level:
        return capture, 0.0
    frame = torch.where(capture.weights > 0, capture.frame - level / capture.gain, 0)
    return capture._replace(frame=frame), level


def cleaned(capture: Capture, camera: Camera) -> tuple[Capture, float]:
    """The capture less its black level and any stray light at its ends, and that level."""
    peak = float(capture.frame.max())
    capture, level = without_black_level(capture, camera)
    if level:
        logger.warning(
            "%s has a black level of %.4g, %.1f%% of its peak, which is removed.",
            *(capture.name, level, 100 * level / peak),
        )
    # A mask with a margin was recorded whole, so no light comes from beyond it.
    if camera.kind != SINGLE_DISPERSER or camera.margin:
        return capture, level
    operator = capture.operator(camera)
    row = operator.turn(torch.ones(1, 1, *operator.scene_shape))[..., :1, :]
    coverage = camera.along_rows(operator.disperse(operator.turn_back(row))[0].mean(0))[0]
    frame, white, valid = map(camera.along_rows, (capture.frame, white_frame(operator), capture.weights))
    stray, valid = map(camera.along_rows, stray_light(frame, white, valid, coverage))
    if stray.any():
        logger.warning("%s has light at its ends that did not pass the mask, which is removed.", capture.name)
        capture = capture._replace(frame=(capture.frame - stray) * valid, valid=valid)
    return capture, level


def without_rim(capture: Capture, camera: Camera, rows: int) -> Capture:
    """The capture less those pixels of its outer rows that the mask hardly lights.

    A slight error in the mask's edge would there call for a very bright scene.
    """
    white = camera.along_rows(white_frame(camera.operator(capture.shape)))
    counts = white > _RIM * white.mean(0)
    counts[rows:-rows] = True
    valid = capture.weights * camera.along_rows(counts)
    return capture._replace(frame=capture.frame * valid, valid=valid)


def without_mask_offset(captures: Sequence[Capture], camera: Camera) -> Camera:
    """The camera, less any dark level in its mask's image. The captures must be free of their own.

    Closed cells that seem to leak may really do so. Only the frames can tell, by how deep the pattern is.
    """
    floor, peak = float(np.quantile(camera.mask, 0.001)), float(camera.mask.max())
    if floor < _LEAST_OFFSET * peak or floor == peak:
        return camera
    depths = []
    for capture in captures:
        images = capture.frame, white_frame(capture.operator(camera)), capture.weights
        depths.append(pattern_depth(*map(camera.along_rows, images)))
    depth, error = (statistics.median(values) for values in zip(*depths, strict=True))
    if depth - 1 <= 7 * error:
        return camera
    offset = min(float(camera.mask.mean()) * (1 - 1 / depth), floor)
    if offset < _LEAST_OFFSET * peak:
        return camera
    logger.warning("The mask has a dark level of %.1f%% of its peak, which is removed.", 100 * offset / peak)
    return replace(camera, mask=((camera.mask - offset) * peak / (peak - offset)).astype(np.float32))
