"""Finding hot and saturated pixels in a single image."""

import logging

import numpy as np
from numpy.typing import NDArray

from cassikit.files.arrays import Floats

logger = logging.getLogger(__name__)

# A hot pixel rises this many times as far above its surroundings as they do among themselves,
_STANDS_OUT, _STANDS_OUT_IF_DIM = 2.8, 8
# and by at least this share of the frame's bright level.
_LEAST_RISE = 0.25
# True light spills at least this share into the pixels that touch it, or into the next band's.
_SPILL = 0.1
_REACH = 3


def hot_pixels(frame: Floats, lag: int) -> NDArray[np.bool_]:
    """The lone bright pixels of a frame whose bands lie `lag` pixels apart along the rows.

    A point source is not lone: the optics blur it, and the prism draws it out.
    """
    dark, bright = np.quantile(frame[::2, ::3], [0.01, 0.995])
    wide = np.pad(frame, ((0, 0), (lag, lag)), constant_values=dark)
    beside = np.maximum(wide[:, : -2 * lag], wide[:, 2 * lag :])
    rows, columns = np.nonzero(frame - beside > _LEAST_RISE * (bright - dark))

    padded = np.pad(frame, ((_REACH, _REACH), (_REACH * lag, _REACH * lag)), constant_values=dark)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (2 * _REACH + 1, 2 * _REACH * lag + 1))
    down, along = map(np.abs, np.ogrid[-_REACH : _REACH + 1, -_REACH * lag : _REACH * lag + 1])
    near = windows[rows, columns]
    outer = near[:, (down > 1) | ((along > 1) & ((down > 0) | (along % lag > 0)))]
    touching = near[:, down + along == 1].mean(1)
    # The second highest, so that another hot pixel nearby hides nothing.
    usual, highest = np.median(outer, 1), np.partition(outer, -2, 1)[:, -2]
    rise = frame[rows, columns] - usual
    spill = np.maximum(touching, beside[rows, columns]) - highest

    hot = np.zeros(frame.shape, bool)
    times = np.where(rise > 1.5 * (bright - dark), _STANDS_OUT, _STANDS_OUT_IF_DIM)
    hot[rows, columns] = (rise > times * (highest - usual)) & (spill < _SPILL * rise)
    return hot


def without_hot_pixels(mask: Floats, name: str) -> Floats:
    """A mask in which the few pixels far brighter than its open cells take the median of their neighbours."""
    closed, usual, open_cell = np.quantile(mask, [0.01, 0.98, 0.995])
    hot = mask > 1.5 * open_cell
    # Among sparse pinholes, the few bright pixels are the mask.
    if not hot.any() or usual - closed <= open_cell / 4:
        return mask
    from scipy.ndimage import median_filter

    logger.warning("%s has %d hot pixels, which take their neighbours' values.", name, hot.sum())
    return np.where(hot, median_filter(mask, 3, mode="mirror", axes=(0, 1)).clip(max=open_cell), mask)


def clipping_level(raw: Floats) -> float:
    """The frame's peak if pixels pile up there, as they do on a saturated sensor; otherwise infinity."""
    peak = raw.max()
    below = raw[raw < peak]
    piled = raw.size - below.size
    if piled > 4 and below.size and piled > 3 * np.count_nonzero(below == below.max()):
        return float(peak)
    return np.inf
