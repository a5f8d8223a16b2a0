"""The black level of a frame and of its mask, from the depth of the mask's pattern in the frame.

Down a short strip of one column, the scene is nearly constant. The frame there is nearly
`black + brightness · white`, where `white` is the frame of a scene of ones. Least squares gives each strip's
intercept and its variance. Dark strips and those at the frame's ends, which few bands reach, count most.
Images come here with the dispersion along their rows.
"""

from typing import NamedTuple

import torch
from torch import Tensor

STRIP = 16
# As shares of the frame's range: the least noise that a strip is credited with, and the least level of note.
_LEAST_NOISE, _LEAST_LEVEL = 2e-4, 5e-4
# A pixel is unlit if it gets under this share of a white scene's peak, and this many tell a level.
_UNLIT, _FEWEST_UNLIT = 1e-3, 48
# A frame's end is the columns that under this share of the bands reach.
_END = 0.1
# Stray light drowns the columns that under this share reach.
_DROWNED = 0.3


class Lines(NamedTuple):
    """Each strip's line of y on x: the means, the slope, `Σ(x − mean)²`, and the variance about the line."""

    x: Tensor
    y: Tensor
    slope: Tensor
    spread: Tensor
    noise: Tensor


def black_level(frame: Tensor, white: Tensor, valid: Tensor) -> float:
    """The value of an unlit pixel, or 0 if the frame cannot tell it from 0."""
    counted = frame[valid > 0]
    span = float(counted.max() - counted.min())
    if span == 0:
        return 0.0
    lines = fit_lines(frame / span, white, valid)
    if len(lines.slope) < 16:
        return 0.0
    variances = lines.noise * (1 / STRIP + lines.x.square() / lines.spread)
    level, error = weighted_median(lines.y - lines.slope * lines.x, variances)
    # A mask that is out of place lifts the intercepts. No light is negative, so the darkest pixels cap them.
    noise, _ = weighted_median(lines.noise.sqrt(), variances)
    level = min(level, float(counted.kthvalue(min(8, len(counted))).values) / span + 3.5 * noise)
    return level * span if abs(level) > max(4 * error, _LEAST_LEVEL) else 0.0


def unlit_level(frame: Tensor, white: Tensor, valid: Tensor) -> float | None:
    """`black_level` from the pixels that no light reaches, or `None` if there are too few."""
    unlit = frame[(white < _UNLIT * white.max()) & (valid > 0)]
    if len(unlit) < _FEWEST_UNLIT:
        return None
    level, error = float(unlit.median()), float(unlit.std()) / len(unlit) ** 0.5
    return level if abs(level) > max(4 * error, 2 * _UNLIT * float(frame.max() - level)) else 0.0


def stray_light(frame: Tensor, white: Tensor, valid: Tensor, coverage: Tensor) -> tuple[Tensor, Tensor]:
    """The light at the frame's two ends that did not come through the mask, and the pixels that still count.

    It comes from beyond the recorded mask, or from glare. So few bands reach the ends that they would have to
    be very bright to explain it. `coverage` is the share of the bands that reach each column.
    """
    stray, valid = torch.zeros_like(frame), valid.clone()
    is_left = torch.arange(len(coverage)) < len(coverage) / 2
    for side in (is_left, ~is_left):
        end = side & (coverage > 0) & (coverage < _END)
        if not end.any():
            continue
        lines = fit_lines(frame[:, end] / frame.abs().max(), white[:, end], valid[:, end])
        intercepts = lines.y - lines.slope * lines.x
        error = 2 * intercepts.std() / len(intercepts) ** 0.5 if len(intercepts) > 8 else torch.inf
        if intercepts.mean() > max(lines.y.mean() / 2, 4 * error, _LEAST_LEVEL / 2):
            light = (frame * valid)[:, end].sum(1) / valid[:, end].sum(1).clamp_min(1)
            stray += light[:, None] * (1 - coverage) * side
            valid[:, side & (coverage < _DROWNED)] = 0
    return stray, valid


def pattern_depth(
    frame: Tensor, white: Tensor, valid: Tensor, *, least_light: float = 0
) -> tuple[float, float]:
    """How deep the pattern is in a frame with no black level, against `white`'s, and the standard error.

    It is 1 if the mask is right, less if that is blurred or out of place, and more if it has an offset. The
    strips that count are those above their noise or, if it is given, that share of the frame's peak.
    """
    lines = fit_lines(frame / frame.abs().max(), white, valid)
    lit = lines.y > (least_light or 4 * lines.noise.sqrt())
    scale = (lines.x / lines.y)[lit]
    return weighted_median(lines.slope[lit] * scale, (lines.noise / lines.spread)[lit] * scale.square())


def fit_lines(frame: Tensor, white: Tensor, valid: Tensor) -> Lines:
    """The lines of the strips in which most pixels count and the mask varies."""
    if len(frame) < STRIP:
        return Lines(*torch.empty(5, 0))
    y, x, counts = (
        image.double().unfold(0, STRIP, STRIP // 2).flatten(0, 1) for image in (frame, white, valid)
    )
    count = counts.sum(1)
    mean_x, mean_y = ((values * counts).sum(1) / count for values in (x, y))
    x, y = (x - mean_x[:, None]) * counts, (y - mean_y[:, None]) * counts
    spread = x.square().sum(1)
    slope = (x * y).sum(1) / spread
    noise = (y - slope[:, None] * x).square().sum(1) / (count - 2) + _LEAST_NOISE**2
    usable = (count >= 0.75 * STRIP) & (spread > 1e-8 * float(white.max()) ** 2)
    return Lines(*(values[usable] for values in (mean_x, mean_y, slope, spread, noise)))


def weighted_median(values: Tensor, variances: Tensor) -> tuple[float, float]:
    """The median by inverse variance, and its standard error, doubled since strips overlap."""
    if not len(values):
        return 0.0, torch.inf
    values, order = values.sort()
    weights = (1 / variances[order]).cumsum(0)
    return float(values[torch.searchsorted(weights, weights[-1] / 2)]), 2 * float(weights[-1].rsqrt())
