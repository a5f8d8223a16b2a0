"""Several exposures of one scene, each through its own mask."""

from collections.abc import Callable, Sequence
from typing import Self

import torch
from einops import rearrange, repeat
from numpy.typing import ArrayLike
from torch import Tensor

import cassikit as ck


class MultiShot(ck.Operator):
    """S single-disperser frames of one scene, stacked along the rows: `(N, S · rows, columns)`.

    `mask` is `(S, H, W)`, or `(S, 1 or B, H, W)`. The other arguments are those of `SingleDisperser`.
    The attribute `mask`, which networks read on the scene's grid, is the mean of the shots' masks.

    >>> MultiShot(torch.ones(2, 4, 6), bands=3, step=1).frame_shape
    (8, 8)
    """

    #: Each shot's mask less the mean, `(1 or N, S, 1 or B, H, W)`.
    deviations: Tensor
    sheared = True

    def __init__(
        self,
        mask: Tensor | ArrayLike,
        bands: int = 28,
        step: float = 2,
        direction: str = "right",
        *,
        shifts: Sequence[float] | None = None,
        wavelengths: Sequence[float] | None = None,
        valid: Tensor | ArrayLike | None = None,
    ) -> None:
        masks = torch.as_tensor(mask)
        if masks.ndim not in (3, 4):
            raise ck.CassiError(
                f"The masks have shape {tuple(masks.shape)}. Give one per shot, as (S, H, W)."
            )
        shot = ck.SingleDisperser(
            masks[:, None] if masks.ndim == 3 else masks, bands, step, direction, shifts=shifts
        )
        mean = shot.masks.mean(0, keepdim=True)
        super().__init__(mean, bands, wavelengths=wavelengths, valid=valid)
        self.register_buffer("deviations", (shot.masks - mean)[None])
        self.shots, self.step = len(masks), shot.step
        self.shot = shot.replace(mask=mean.detach())

    @property
    def shot_masks(self) -> Tensor:
        """`(1 or N, S, 1 or B, H, W)`."""
        return self.masks[:, None] + self.deviations

    @property
    def frame_shape(self) -> tuple[int, int]:
        rows, columns = self.shot.frame_shape
        return self.shots * rows, columns

    def forward(self, cube: Tensor) -> Tensor:
        self.check_cube(cube)
        return self.keep_valid(torch.cat([shot(cube) for shot in self._each()], 1))

    def adjoint(self, frame: Tensor) -> Tensor:
        self.check_frame(frame)
        frames = self.keep_valid(frame).chunk(self.shots, 1)
        cubes = [shot.adjoint(part) for shot, part in zip(self._each(), frames, strict=True)]
        return sum(cubes[1:], cubes[0])

    def gram_diagonal(self, weights: Tensor | None = None) -> Tensor:
        return self.keep_valid(torch.cat([shot.gram_diagonal(weights) for shot in self._each()], 1))

    def solver(self, mu: Tensor | float = 0.0) -> Callable[[Tensor], Tensor]:
        """With whole-number shifts, only the S readings of one pixel are coupled."""
        if self.shot.fractional:
            return lambda frame: ck.conjugate_gradient(self, frame, mu)
        masks = self.shot_masks.unbind(1)
        products = torch.stack([self.shot.disperse(a * b).sum(1) for a in masks for b in masks], -1)
        valid = self._by_pixel(self.keep_valid(products.new_ones(1, *self.frame_shape)))
        blocks = products.unflatten(-1, (self.shots, -1)) * valid[..., None] * valid[..., None, :]
        blocks = blocks + torch.diag_embed(self._by_pixel(products.new_zeros(1, *self.frame_shape) + mu))
        # At the frame's ends fewer bands than shots reach a pixel, and its block is singular.
        inverses = torch.linalg.pinv(blocks, rtol=100 * torch.finfo(blocks.dtype).eps, hermitian=True)
        return lambda frame: rearrange(
            (inverses * self._by_pixel(frame)[..., None, :]).sum(-1), "n h w s -> n (s h) w"
        )

    def disperse(self, cube: Tensor) -> Tensor:
        return repeat(self.shot.disperse(cube), "n b h w -> n b (s h) w", s=self.shots)

    def align(self, planes: Tensor) -> Tensor:
        return self.shot.align(planes.unflatten(2, (self.shots, -1)).sum(2))

    def frame_masks(self) -> Tensor:
        return torch.cat([shot.frame_masks() for shot in self._each()], 2)

    def corrected(self, change: Tensor) -> Self:
        changes = torch.stack([self.shot.align(part) for part in change.chunk(self.shots, 2)], 1)
        mean = changes.mean(1)
        return self.replace(mask=self.masks + mean, deviations=self.deviations + changes - mean[:, None])

    def scaled(self, factor: Tensor) -> Self:
        return self.replace(mask=self.masks * factor, deviations=self.deviations * factor[:, None])

    def _each(self) -> list[ck.SingleDisperser]:
        return [self.shot.replace(mask=mask) for mask in self.shot_masks.unbind(1)]

    def _by_pixel(self, frame: Tensor) -> Tensor:
        return rearrange(frame, "n (s h) w -> n h w s", s=self.shots)
