"""How well a geometry explains a frame, judged without a reconstruction.

Over a small patch of the frame, the scene is nearly one smooth spectrum with a linear slope. The patch is
then a linear mix of a few known images, the shifted masks, and least squares finds the mix. What is left
over is small only where the geometry is right. All of this works on frames turned to disperse rightwards.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from cassikit.calibration.windows import MaskWindows
from cassikit.camera.alignment import Alignment

ROWS, COLUMNS = 12, 16
_MOST_PER_FRAME = 2500


class Geometry(NamedTuple):
    """An upright camera's alignment, and the shift of each band."""

    alignment: Alignment
    shifts: Tensor


class Fit(NamedTuple):
    """The least-squares fit of each patch: `mix @ design + residual`, with the Cholesky factor."""

    design: Tensor
    factor: Tensor
    mix: Tensor
    residual: Tensor

    @property
    def variances(self) -> Tensor:
        unknowns, pixels = self.design.shape[1:]
        return self.residual.square().sum(1) / (pixels - unknowns)

    def unexplained(self, images: Tensor) -> Tensor:
        """What the design cannot mimic of `(patches, n, pixels)` images."""
        return images - torch.cholesky_solve(self.design @ images.mT, self.factor).mT @ self.design


@dataclass(frozen=True)
class Patches:
    """Patches of one camera's frames.

    Attributes:
        masks: `(1 or B, H, W)`, as recorded.
        response: `(B,)`, the camera's.
        lag: each pixel is taken less the one this far to its left. Neighbours a step apart sum nearly the
            same light, so this cancels most of the scene's texture and keeps the mask's. Each row is then
            taken less the one above, or a blurred mask would win by mimicking the scene's shading.
        corners: `(patches, 2)`, the row and column of each in its frame.
        values, valid: `(patches, ROWS, COLUMNS + lag)`.
        whitening: `(patches,)`, the share of those neighbours that is taken off. 1 suits a patch whose
            error is the scene's texture, and 0 one whose error is the sensor's noise.
    """

    masks: Tensor
    response: Tensor
    lag: int
    corners: Tensor
    values: Tensor
    valid: Tensor
    whitening: Tensor
    #: The knots of a patch's piecewise-linear spectrum.
    knots: int = 6

    @classmethod
    def cut(cls, frames: Sequence[tuple[Tensor, Tensor]], masks: Tensor, response: Tensor, lag: int) -> Self:
        """The usable patches of `(frame, valid)` pairs, shuffled. Each frame is scaled to a peak of 1."""
        generator = torch.Generator().manual_seed(0)
        parts = []
        for frame, valid in frames:
            height, width = frame.shape
            rows = torch.linspace(0, height - ROWS, height // ROWS).round().long()
            columns = torch.linspace(0, width - COLUMNS - lag, max(width - lag, 0) // COLUMNS).round().long()
            grid = torch.cartesian_prod(rows, columns)
            grid = grid[torch.randperm(len(grid), generator=generator)[:_MOST_PER_FRAME]]
            index = (
                grid[:, 0, None, None] + torch.arange(ROWS)[:, None],
                grid[:, 1, None, None] + torch.arange(COLUMNS + lag),
            )
            parts.append((grid, frame[index] / frame.abs().max(), valid[index], torch.ones(len(grid))))
        corners, values, valids, whitening = map(torch.cat, zip(*parts, strict=True))
        patches = cls(masks / masks.max(), response / response.max(), lag, corners, values, valids, whitening)
        usable = (patches.valid.mean((1, 2)) > 0.8) & (patches.target.square().mean(1) > 1e-10)
        order = torch.randperm(len(usable), generator=generator)
        return patches.select(order[usable[order]])

    def __len__(self) -> int:
        return len(self.corners)

    def select(self, index: Tensor) -> Self:
        fields = ("corners", "values", "valid", "whitening")
        return replace(self, **{field: getattr(self, field)[index] for field in fields})

    def brightest(self, count: int) -> Self:
        """So many of the brighter patches, still shuffled: of the brighter half, less those of mere noise."""
        energies = self.target.square().mean(1)
        lit = int((energies > 3 * energies.quantile(0.1)).sum())
        ranks = self.values.mean((1, 2)).argsort(descending=True, stable=True)
        return self.select(ranks[: max(count, min(lit, len(self) // 2))].sort().values[:count])

    @cached_property
    def spectra(self) -> Tensor:
        """`(knots, B)`, the basis as the camera sees it."""
        knots = min(self.knots, len(self.response))
        return hats(torch.linspace(0, knots - 1, len(self.response)), knots) * self.response

    @cached_property
    def target(self) -> Tensor:
        """The patches' differences, `(patches, pixels)`."""
        return self._differences(self.values[:, None])[:, 0]

    def images(self, geometry: Geometry, margin: int = 0) -> Tensor:
        """The patches as each basis spectrum would light them, `(patches, knots, ROWS, COLUMNS + lag)`.

        A `margin` adds so many pixels on every side.
        """
        alignment, shifts = geometry
        span, width = math.ceil(shifts.max()), COLUMNS + self.lag + 2 * margin
        # The mask is sampled for each band if it differs by band, and else at three points of any tilt.
        if len(self.masks) > 1:
            anchors, shares = shifts, torch.eye(len(shifts))
        else:
            count = 3 if alignment.tilt else 1
            anchors, shares = torch.linspace(0, span, count), hats(shifts * (count - 1) / max(span, 1), count)
        lines = self._windows(
            alignment, anchors, range(-margin, ROWS + margin), range(-margin - span, width - margin)
        )
        kernels = (shares[:, None] * hats(span - shifts, span + 1)) @ self.spectra.T
        banded = F.pad(kernels, (0, 0, width - 1, width - 1)).unfold(1, width, 1).flip(3)
        flat = lines @ banded.flatten(0, 1).flatten(1)
        return flat.unflatten(2, (-1, width)).transpose(1, 2).contiguous()

    def fit(self, images: Tensor, slopes: bool = True) -> Fit:
        design = self._differences(self._sloped(images) if slopes else images)
        gram = design @ design.mT
        ridge = 1e-5 * gram.diagonal(dim1=1, dim2=2).amax(1) + 1e-6
        factor = torch.linalg.cholesky(gram + ridge[:, None, None] * torch.eye(gram.shape[1]))
        mix = torch.cholesky_solve((self.target[:, None] @ design.mT).mT, factor).mT
        return Fit(design, factor, mix, self.target - (mix @ design)[:, 0])

    def whitened(self, images: Tensor, slopes: bool = True) -> Self:
        """These patches, each with the whitening that leaves it the least residual."""
        shares = torch.tensor([1.0, 0.6, 0.25])
        trials = [replace(self, whitening=share.expand(len(self))) for share in shares]
        variances = torch.stack([trial.fit(images, slopes).variances for trial in trials])
        return replace(self, whitening=shares[variances.argmin(0)])

    def mixed(self, images: Tensor, fit: Fit) -> Tensor:
        """The differences that the fit's mix gives of other images, `(patches, pixels)`."""
        planes = fit.mix.view(len(self), 3, -1) @ images.flatten(2)
        values = (planes.unflatten(2, images.shape[2:]) * self._slopes).sum(1, keepdim=True)
        return self._differences(values)[:, 0]

    def variances(self, fit: Fit) -> Tensor:
        """Each patch's residual variance. The floor keeps a perfectly flat patch from outvoting the rest."""
        return fit.variances + 1e-4 * self.target.square().mean(1)

    def plain_shares(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The share of each patch's light that shows no mask, and its variance. No differences are taken."""
        design = self._sloped(F.pad(images, (0, 0, 0, 0, 1, 0), value=1)) * self.valid[:, None]
        design, target = design.flatten(2).mT.double(), (self.values * self.valid).flatten(1).double()
        gram = design.mT @ design
        ridge = 1e-7 * gram.diagonal(dim1=1, dim2=2).amax(1)
        inverse = torch.linalg.inv(gram + ridge[:, None, None] * torch.eye(gram.shape[1]))
        mix = inverse @ (design.mT @ target[..., None])
        noise = (target - (design @ mix)[..., 0]).square().mean(1)
        light = target.sum(1) / self.valid.sum((1, 2))
        return mix[:, 0, 0] / light, noise * inverse[:, 0, 0] / light.square()

    @cached_property
    def _windows(self) -> MaskWindows:
        return MaskWindows(self.masks, self.corners)

    def _sloped(self, images: Tensor) -> Tensor:
        return (images[:, None] * self._slopes[:, None]).flatten(1, 2)

    @cached_property
    def _slopes(self) -> Tensor:
        down, along = torch.linspace(-1, 1, ROWS), torch.linspace(-1, 1, COLUMNS + self.lag)
        return torch.stack(torch.broadcast_tensors(torch.ones(1), down[:, None], along))

    @cached_property
    def _counted(self) -> Tensor | None:
        """1 at the differences whose four pixels all count, or `None` if all do."""
        both = self.valid[:, None, :, self.lag :] * self.valid[:, None, :, : -self.lag]
        return None if (both == 1).all() else both[:, :, 1:] * both[:, :, :-1]

    def _differences(self, images: Tensor) -> Tensor:
        share = -self.whitening[:, None, None, None]
        along = images[..., self.lag :].addcmul(share, images[..., : -self.lag])
        across = along[:, :, 1:].addcmul(share, along[:, :, :-1])
        return (across if self._counted is None else across.mul_(self._counted)).flatten(2)


def hats(positions: Tensor, count: int) -> Tensor:
    """`(count, positions)`: the share of each whole number in linear interpolation at each position."""
    return (1 - (positions - torch.arange(count)[:, None]).abs()).clamp_min(0)
