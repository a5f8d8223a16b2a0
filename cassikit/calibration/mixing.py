"""A coded frame from a side image: to first order, each spectrum is `T` times its pixel's channels."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from cassikit.calibration.descent import Array
from cassikit.calibration.patches import hats
from cassikit.operators.base import Operator

# About this many of the frame's pixels are fitted, in blocks of rows, with spectra of this many knots.
_PIXELS, _BLOCK, _KNOTS = 30_000, 12, 12
# The side of the squares over which the residual's variance is taken.
_POOL = 9
# A pixel is left out if more than this share of its light comes from where the image shows nothing.
_MOST_UNSEEN = 0.15
# This share of the mean variance is added to each pixel's own, so that dark parts do not outvote the rest.
_FLOOR = 0.3


class Mixing:
    """Some upright rows of a coded frame, which are explained by the same rows of a side image.

    Args:
        seen: 1 at the scene's pixels that the image shows.
        whitening: each pixel is taken less this share of the one `lag` to its left, and of the one above.
    """

    def __init__(self, frame: Tensor, operator: Operator, seen: Tensor, lag: int, whitening: float) -> None:
        upright, self.lag, self.turn = operator.upright(), lag, operator.turn
        self.whitening = whitening
        blocks = torch.arange(len(self.turn(frame))).split(_BLOCK)
        self.rows = torch.cat(blocks[:: math.ceil(frame.numel() / _PIXELS)])
        valid = upright.keep_valid(torch.ones(upright.frame_shape))[self.rows]
        self.strip = upright.replace(mask=upright.mask[..., self.rows, :], valid=None)
        knots = min(_KNOTS, operator.bands)
        self.basis = hats(torch.linspace(0, knots - 1, operator.bands), knots)
        seen = self.cut(seen)
        unseen, everything = self._bands(torch.stack([1 - seen, torch.ones_like(seen)])).sum(1)
        counted = valid * (unseen <= _MOST_UNSEEN * everything)
        counted = counted[:, lag:] * counted[:, :-lag]
        self.counted = counted[1:] * counted[:-1] * (self.rows.diff() == 1)[:, None]
        self.target = self._differences(self.turn(frame)[self.rows])

    def cut(self, images: Tensor) -> Tensor:
        """These rows of images on the scene's grid."""
        return self.turn(images)[..., self.rows, :]

    def mix(self, channels: Tensor) -> Array:
        """`T`, as `(bands, channels)`."""
        design = self._design(channels)
        weights = self._solve(design)
        # Dark pixels have weighed most, but the bright ones set the scale.
        predicted = weights @ design
        weights = weights * (predicted @ self.target) / (predicted @ predicted).clamp_min(1e-300)
        return (weights.view(len(channels), -1) @ self.basis.double()).T.numpy()

    def unexplained(self, channels: Tensor) -> float:
        """The least squared residual that any `T` leaves."""
        design = self._design(channels)
        return float((self.target - self._ridged(design, 1) @ design).square().sum())

    def step(self, channels: Tensor, slopes: Sequence[Tensor]) -> Array:
        """How far to go along each of these slopes of the channels, to first order."""
        design = self._design(channels)
        mix = self._solve(design).view(len(channels), -1).float() @ self.basis
        moves = torch.stack([torch.einsum("kb,kbhw->hw", mix, self._bands(slope)) for slope in slopes])
        return self._solve(torch.cat([design, self._differences(moves)]))[-len(slopes) :].numpy()

    def _design(self, channels: Tensor) -> Tensor:
        return self._differences(torch.einsum("jb,kbhw->kjhw", self.basis, self._bands(channels))).flatten(
            0, 1
        )

    def _solve(self, design: Tensor) -> Tensor:
        """Solved twice, so that each pixel weighs as the inverse of the variance that is left around it."""
        left = (self.target - self._ridged(design, 1) @ design).view(1, *self.counted.shape)
        variances = F.avg_pool2d(left.square(), _POOL, 1, _POOL // 2, count_include_pad=False).flatten()
        return self._ridged(design, 1 / (variances / variances.mean().clamp_min(1e-300) + _FLOOR))

    def _ridged(self, design: Tensor, weights: Tensor | float) -> Tensor:
        weighted = design * weights
        gram = weighted @ design.T
        return torch.linalg.solve(gram + (1e-6 * gram.diagonal() + 1e-30).diag(), weighted @ self.target)

    def _bands(self, channels: Tensor) -> Tensor:
        """Each channel through each band's mask, on the frame's grid: `(channels, bands, rows, columns)`."""
        return self.strip.disperse(self.strip.masks * channels[:, None])

    def _differences(self, frames: Tensor) -> Tensor:
        """Neighbours sum nearly the same light, so this keeps the mask's pattern."""
        along = frames[..., self.lag :] - self.whitening * frames[..., : -self.lag]
        return ((along[..., 1:, :] - self.whitening * along[..., :-1, :]) * self.counted).flatten(-2).double()
