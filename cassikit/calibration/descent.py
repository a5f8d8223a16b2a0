"""Gauss–Newton on a few unknowns that are each measured in pixels."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
# In pixels: the probe for slopes, which float32 images need to be large, the longest step, and the last.
_PROBE, _LONGEST, _LAST = 0.03, 0.7, 0.005
_ROUNDS = 8


def descend(residual: Callable[[Array], Array], start: Array, least: Array | None = None) -> Array:
    """The unknowns near `start` that leave the least squared residual. None falls below its `least`."""
    least = np.full(len(start), -np.inf) if least is None else least
    best, left = start, residual(start)
    for _ in range(_ROUNDS):
        slopes = np.stack([residual(best + probe) - left for probe in _PROBE * np.eye(len(best))], 1) / _PROBE
        step = -np.linalg.lstsq(slopes, left, rcond=1e-4)[0]
        if (held := (best <= least) & (step < 0)).any():
            step = -np.linalg.lstsq(slopes * ~held, left, rcond=1e-4)[0]
        step *= _LONGEST / max(np.abs(step).max(), _LONGEST)
        for share in (1, 0.3):
            trial = residual(moved := np.maximum(best + share * step, least))
            if trial @ trial < left @ left:
                best, left = moved, trial
                break
        else:
            break
        if np.abs(step).max() < _LAST:
            break
    return best
