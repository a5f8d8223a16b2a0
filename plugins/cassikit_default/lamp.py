"""Finding the scene's lamp in its frame: one gain for each band, which a smooth basis cannot express."""

import torch
import torch.nn.functional as F
from torch import Tensor

import cassikit as ck
from cassikit.layers import is_side
from cassikit_default.basis import Basis

#: About this many pixels are fitted in a stage, as pairs of neighbouring rows spread over the frame.
PIXELS = 20_000
#: The side of the squares over which the instrument is averaged.
SMOOTHING = 4
#: Each pixel is taken less this share of the one a step to its left, which sums much the same light.
WHITENING = 0.5
#: With about this many pixels for each band, or fewer, the residual is no mere noise, and is trusted less.
FEW_PIXELS = 200
#: The spread that is expected of the changes' second differences from band to band.
BEND = 0.1
#: The spread that is expected of a gain's change in one stage, and the limits of that change.
SPREAD, LEAST, MOST = 0.1, 0.4, 5.0
#: The stages in which the lamp is fitted.
STAGES = (2, 3, 4, 5, 7, 9)
FEWEST_BANDS = 6


class LampSearch:
    """Refits the lamp of some frames, stage by stage."""

    def __init__(self, y: Tensor, operator: ck.Operator) -> None:
        self.y, self.operator = y, operator
        self.needless = operator.bands < FEWEST_BANDS or operator.measurements(y)[0][1].lamp_known

    def relit(self, basis: Basis, coefficients: Tensor, stage: int) -> Basis:
        """A better basis, or the same one."""
        if self.needless or stage not in STAGES:
            return basis
        return basis.relit(band_gains(self.y, self.operator, basis, coefficients, stage))


@torch.no_grad()
def band_gains(y: Tensor, operator: ck.Operator, basis: Basis, coefficients: Tensor, turn: int) -> Tensor:
    """The factors by which an estimate's bands best explain its frames, as `(B,)`.

    Differences between rows keep the mask's pattern and lose most of the scene. The estimate has absorbed
    some of the frame's noise, which would bias least squares towards 0. So a smoothed estimate serves as an
    instrumental variable. Each `turn` takes other rows.
    """
    height, width = operator.scene_shape
    exposures = [(frame, camera) for frame, camera in operator.measurements(y) if not is_side(camera)]
    stride = max(1, round(len(exposures) * len(y) * height * width / PIXELS))
    upper, lower = slice(turn % stride, height - 1, stride), slice(turn % stride + 1, height, stride)
    coarse = F.avg_pool2d(coefficients, SMOOTHING, ceil_mode=True, count_include_pad=False)
    smooth = F.interpolate(coarse, scale_factor=SMOOTHING, mode="bilinear")[..., :height, :width]
    above, below, plain = (
        basis.cube(part)
        for part in (coefficients[:, :, upper], coefficients[:, :, lower], smooth[:, :, upper])
    )
    sums = []
    for frame, camera in exposures:
        top, bottom = camera.rows(upper), camera.rows(lower)
        if top is None or bottom is None or not above.numel() or frame.shape[2] < 2:
            continue
        lag = min(max(1, round(camera.step or 1)), frame.shape[2] - 1)
        bands = _whitened(top.disperse(torch.addcmul(bottom.masks * below, top.masks, above, value=-1)), lag)
        instrument = _whitened(top.disperse((bottom.masks - top.masks) * plain), lag)
        residual = _whitened((frame[:, lower] - frame[:, upper])[:, None], lag) - bands.sum(1, keepdim=True)
        if camera.valid is not None:
            counts = bottom.keep_valid(top.keep_valid(torch.ones_like(frame[:, upper])))
            counts = (counts[..., lag:] * counts[..., :-lag]).flatten(1)[:, None]
            instrument, residual = instrument * counts, residual * counts
        products = [(instrument @ other.mT).sum(0) for other in (instrument, bands, residual)]
        sums.append([*products, residual.square().sum(), residual.numel()])
    if not sums:
        return y.new_ones(operator.bands)
    totals = [sum(terms[1:], terms[0]) for terms in zip(*sums, strict=True)]
    gains = (1 + _two_stage_least_squares(*totals)).clamp_min(1e-3)
    return (gains / gains.mean()).clamp(LEAST, MOST)


def _two_stage_least_squares(
    own: Tensor, seen: Tensor, target: Tensor, squares: Tensor, count: int
) -> Tensor:
    """The changes c for which `c @ bands` best explains the residual, as far as the instrument sees it.

    It takes the instrument's products with itself, with the bands and with the residual, and then the
    residual's sum of squares and its length.
    """
    identity = torch.ones_like(own[0]).diag_embed()

    def inverse(matrix: Tensor) -> Tensor:
        scale = matrix.diagonal().mean() + 1e-20
        return torch.linalg.inv_ex(matrix / scale + 1e-5 * identity).inverse / scale

    weighted = seen.T @ inverse(own)
    noise = squares / count * (1 + FEW_PIXELS * len(own) / count)
    # A real frame's pattern is shallower than its mask's in every band, so a common change costs nothing.
    penalty = (identity - 1 / len(own)) / SPREAD**2
    bends = identity.diff(n=2, dim=0)
    penalty = penalty + bends.T @ bends / BEND**2
    return inverse(weighted @ seen + noise * penalty) @ weighted @ target[:, 0]


def _whitened(planes: Tensor, lag: int) -> Tensor:
    return planes[..., lag:].add(planes[..., :-lag], alpha=-WHITENING).flatten(2)
