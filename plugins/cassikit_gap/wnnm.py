"""Weighted nuclear norm minimisation on groups of similar patches: DeSCI's denoiser.

Liu, Yuan, Suo, Brady and Dai, "Rank Minimization for Snapshot Compressive Imaging", IEEE TPAMI 2019, arXiv
1807.07837, after Gu, Zhang, Zuo and Feng, CVPR 2014.
"""

from typing import Annotated, Any, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor

import cassikit as ck

DEFAULT_SIGMA = 0.05
#: Patches are compared on so many averages of neighbouring bands.
GUIDE_BANDS = 4
#: Groups are handled so many at a time, which keeps them in the processor's cache.
CHUNK = 64


class Matches(NamedTuple):
    """Pixel numbers, `(groups, patch², matches)`, for each image; and how many calls have used them."""

    pixels: list[Tensor]
    age: int


class WNNM(ck.Denoiser):
    """Weighted nuclear norm minimisation over groups of similar patches.

    A group is a matrix with a column for each band of each similar patch. Its singular values shrink.

    The original searches the bands and the image together, from a key patch in every band. Here one search
    serves all bands, which join the group whole, so there are B times fewer groups. Gradients treat the
    matches and the shrinkage as constants.

    Args:
        patch: the side of a patch.
        stride: the distance between key patches, at most `patch`.
        matches: the places in one group.
        radius: how far the search goes.
        period: the stages between two searches.
    """

    def __init__(
        self,
        *,
        patch: Annotated[int, Field(ge=1, le=16)] = 8,
        stride: PositiveInt = 6,
        matches: Annotated[int, Field(ge=1, le=128)] = 8,
        radius: Annotated[int, Field(ge=0, le=40)] = 10,
        period: PositiveInt = 10,
    ) -> None:
        super().__init__()
        self.patch, self.stride, self.matches = patch, stride, matches
        self.radius, self.period = radius, period

    def forward(self, cube: Tensor, sigma: Tensor | None = None, state: Any = None) -> tuple[Tensor, Any]:
        cube = cube.to(torch.promote_types(cube.dtype, torch.float32))
        sigmas = (cube.new_tensor(DEFAULT_SIGMA) if sigma is None else sigma).expand(len(cube), 1, 1, 1)
        with torch.autocast(cube.device.type, enabled=False):
            if state is None or state.age >= self.period:
                state = Matches([self._search(image.detach()) for image in cube], 0)
            denoised = torch.stack(list(map(_denoise, cube, state.pixels, sigmas.flatten(), strict=True)))
        return denoised, state._replace(age=state.age + 1)

    def _search(self, image: Tensor) -> Tensor:
        bands, height, width = image.shape
        side = min(self.patch, height, width)
        guide = F.adaptive_avg_pool1d(image.flatten(1).T, min(bands, GUIDE_BANDS))
        patches = F.unfold(guide.T.reshape(1, -1, height, width), side)[0].T.contiguous()
        rows, columns = height - side + 1, width - side + 1

        def along(count: int) -> tuple[Tensor, Tensor]:
            """Key positions that cover an axis, and each one's window, moved to lie inside."""
            stride, span = min(self.stride, side), min(2 * self.radius + 1, count)
            keys = torch.arange(0, count - 1 + stride, stride, device=image.device).clamp_max(count - 1)
            return keys, (keys - self.radius).clamp(0, count - span)[:, None] + torch.arange(span).to(keys)

        (key_rows, near_rows), (key_columns, near_columns) = along(rows), along(columns)
        chosen = []
        for key_row, near_row in zip(key_rows, near_rows, strict=True):
            keys = (key_row * columns + key_columns)[:, None]
            near = (near_row[:, None] * columns + near_columns[:, None]).flatten(1)
            distances = torch.linalg.vector_norm(F.embedding(near, patches).sub_(patches[keys]), dim=2)
            # The key itself always comes in, even among equals, so that every pixel is in some group.
            best = distances.masked_fill(near == keys, -1).topk(
                min(self.matches, near.shape[1]), largest=False
            )
            chosen.append(near.gather(1, best.indices))
        corners = torch.cat(chosen)
        inside = torch.arange(side, device=image.device)
        corners = corners // columns * width + corners % columns
        return corners[:, None] + (inside[:, None] * width + inside).view(-1, 1)


def _denoise(image: Tensor, pixels: Tensor, sigma: Tensor) -> Tensor:
    """Estimate every group, and average the estimates of each pixel."""
    spectra = image.flatten(1).T.contiguous()
    total = torch.zeros_like(spectra)
    for chunk in pixels.split(CHUNK):
        groups = F.embedding(chunk, spectra).flatten(2)
        mean = groups.mean(2, keepdim=True)
        groups = groups.sub_(mean)
        estimates = torch.baddbmm(mean, _shrinkage(groups.detach(), sigma), groups)
        total.scatter_add_(0, chunk.view(-1, 1).expand(-1, len(image)), estimates.view(-1, len(image)))
    return (total / torch.bincount(pixels.flatten())[:, None]).T.reshape(image.shape)


@torch.no_grad()
def _shrinkage(groups: Tensor, sigma: Tensor) -> Tensor:
    """The matrices that take each singular value s to `(s + √(s² − 4c)) / 2`, or to 0 if that is not real.

    This is the limit of reweighting, with `c = 2√2 √n σ²` for n columns. The Gram matrix gives s².
    """
    # Without the ridge, a group that is nearly all black can make the decomposition return NaN.
    ridge = sigma.square() * torch.eye(groups.shape[1]).to(groups)
    squares, vectors = torch.linalg.eigh(torch.baddbmm(ridge, groups, groups.mT))
    squares = squares - sigma.square()
    share = 8 * (2 * groups.shape[2]) ** 0.5 * sigma.square() / squares.clamp_min(1e-30)
    gains = torch.where(share < 1, (1 + (1 - share).sqrt()) / 2, 0)
    return (vectors * gains[:, None]) @ vectors.mT
