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

from cassikit.camera.alignment import Alignment, blurred

ROWS, COLUMNS = 12, 16
_MOST_PER_FRAME = 2500


class Geometry(NamedTuple):
    """An upright camera's alignment, and the shift of each band."""

    alignment: Alignment
    shifts: Tensor


class Fit(NamedTuple):
    """The least-squares fit of each patch: `design @ mix + residual`, with the Cholesky factor."""

    design: Tensor
    factor: Tensor
    mix: Tensor
    residual: Tensor

    @property
    def variances(self) -> Tensor:
        pixels, unknowns = self.design.shape[1:]
        return self.residual.square().sum(1) / (pixels - unknowns)

    def unexplained(self, images: Tensor) -> Tensor:
        """What the design cannot mimic of `(patches, pixels, n)` images."""
        return images - self.design @ torch.cholesky_solve(self.design.mT @ images, self.factor)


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
        return self._differences(self.values[..., None]).flatten(1)

    def images(self, geometry: Geometry) -> Tensor:
        """The patches as each basis spectrum would light them, `(patches, ROWS, COLUMNS + lag, knots)`."""
        alignment, shifts = geometry
        span, width = math.ceil(shifts.max()), COLUMNS + self.lag
        # The mask is sampled for each band if it differs by band, and else at three points of any tilt.
        if len(self.masks) > 1:
            anchors, shares = shifts, torch.eye(len(shifts))
        else:
            count = 3 if alignment.tilt else 1
            anchors, shares = torch.linspace(0, span, count), hats(shifts * (count - 1) / max(span, 1), count)
        lines = self._masks_seen(alignment, anchors, range(-span, width))
        kernels = torch.einsum("kb,ab,jb->ajk", self.spectra, shares, hats(span - shifts, span + 1))
        banded = kernels.new_zeros(len(anchors), span + width, width, len(self.spectra))
        pixel = torch.arange(width)
        banded[:, pixel + torch.arange(span + 1)[:, None], pixel] = kernels[:, :, None]
        flat = lines.transpose(0, 1).flatten(1) @ banded.flatten(0, 1).flatten(1)
        return flat.view(len(self), ROWS, width, -1)

    def fit(self, images: Tensor, slopes: bool = True) -> Fit:
        if slopes:
            images = (images[..., None, :] * self._slopes()[..., None]).flatten(3)
        design = self._differences(images)
        gram = design.mT @ design
        ridge = 1e-5 * gram.diagonal(dim1=1, dim2=2).amax(1) + 1e-6
        factor = torch.linalg.cholesky(gram + ridge[:, None, None] * torch.eye(gram.shape[1]))
        target = self.target[..., None]
        mix = torch.cholesky_solve(design.mT @ target, factor)
        return Fit(design, factor, mix, (target - design @ mix)[..., 0])

    def whitened(self, images: Tensor, slopes: bool = True) -> Self:
        """These patches, each with the whitening that leaves it the least residual."""
        shares = torch.tensor([1.0, 0.6, 0.25])
        trials = [replace(self, whitening=share.expand(len(self))) for share in shares]
        variances = torch.stack([trial.fit(images, slopes).variances for trial in trials])
        return replace(self, whitening=shares[variances.argmin(0)])

    def mixed(self, images: Tensor, fit: Fit) -> Tensor:
        """The differences that the fit's mix gives of other images, `(patches, pixels)`."""
        planes = images.flatten(1, 2) @ fit.mix.view(len(self), 3, -1).mT
        values = (planes.view(*images.shape[:3], 3) * self._slopes()).sum(3, keepdim=True)
        return self._differences(values)[..., 0]

    def variances(self, fit: Fit) -> Tensor:
        """Each patch's residual variance. The floor keeps a perfectly flat patch from outvoting the rest."""
        return fit.variances + 1e-4 * self.target.square().mean(1)

    def plain_shares(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The share of each patch's light that shows no mask, and its variance. No differences are taken."""
        images = F.pad(images, (1, 0), value=1)
        design = (images[..., None, :] * self._slopes()[..., None]).flatten(3) * self.valid[..., None]
        design, target = design.flatten(1, 2).double(), (self.values * self.valid).flatten(1).double()
        gram = design.mT @ design
        ridge = 1e-7 * gram.diagonal(dim1=1, dim2=2).amax(1)
        inverse = torch.linalg.inv(gram + ridge[:, None, None] * torch.eye(gram.shape[1]))
        mix = inverse @ (design.mT @ target[..., None])
        noise = (target - (design @ mix)[..., 0]).square().mean(1)
        light = target.sum(1) / self.valid.sum((1, 2))
        return mix[:, 0, 0] / light, noise * inverse[:, 0, 0] / light.square()

    def _masks_seen(self, alignment: Alignment, shifts: Tensor, offsets: range) -> Tensor:
        """`(shifts, patches · ROWS, offsets)`: the moved mask in these columns of each patch's rows."""
        above, beside = (math.ceil(2 * sigma**2) for sigma in alignment.blur)
        rows = self.corners[:, 0, None, None] + torch.arange(-above, ROWS + above)[:, None]
        columns = self.corners[:, 1, None, None] + torch.arange(offsets.start - beside, offsets.stop + beside)
        # Past the scene's edge the blur sees that edge again, and no light comes from there.
        height, width = self.masks.shape[1:]
        inside = columns.clamp(0, width - 1)
        drifts = alignment.drift(F.pad(shifts[:, None], (1, 0)))[:, 0, None, None]
        seen = alignment.sample(
            self.masks[:, None].expand(len(shifts), -1, -1, -1),
            rows.clamp(0, height - 1).flatten(0, 1) - drifts,
            inside.expand(-1, rows.shape[1], -1).flatten(0, 1),
        )
        seen = blurred(seen.view(len(shifts), len(self), rows.shape[1], -1), alignment.blur) * (
            inside == columns
        )
        return seen[..., above : above + ROWS, beside : beside + len(offsets)].flatten(1, 2)

    def _slopes(self) -> Tensor:
        down, along = torch.linspace(-1, 1, ROWS), torch.linspace(-1, 1, COLUMNS + self.lag)
        return torch.stack(torch.broadcast_tensors(torch.ones(1), down[:, None], along), -1)

    def _differences(self, images: Tensor) -> Tensor:
        both = self.valid[:, :, self.lag :, None] * self.valid[:, :, : -self.lag, None]
        share = -self.whitening[:, None, None, None]
        along = images[:, :, self.lag :].addcmul(share, images[:, :, : -self.lag])
        return along[:, 1:].addcmul(share, along[:, :-1]).mul_(both[:, 1:] * both[:, :-1]).flatten(1, 2)


def hats(positions: Tensor, count: int) -> Tensor:
    """`(count, positions)`: the share of each whole number in linear interpolation at each position."""
    return (1 - (positions - torch.arange(count)[:, None]).abs()).clamp_min(0)
