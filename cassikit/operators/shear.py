"""Shifting each band along the rows, the step that makes a CASSI camera."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cassikit import kernels


class Shear(NamedTuple):
    """Column `w` of band `b` lands on column `(w + offsets[b] + t) % period` with weight `taps[t, b]`.

    The scene has `width` columns, and the frame keeps the first `length` of the period.
    """

    offsets: Tensor
    taps: Tensor
    width: int
    period: int
    length: int

    def disperse(self, cube: Tensor) -> Tensor:
        """`(N, 1 or B, H, width)` to `(N, B, H, length)`."""
        return self._gather(cube, self.length, sign=-1)

    def align(self, planes: Tensor) -> Tensor:
        """The adjoint of `disperse`."""
        return self._gather(planes, self.width, sign=1)

    @kernels.accelerated("cassikit.kernels.shear:Sum", "cassikit.kernels.cuda.shear:Sum")
    def sum(self, cube: Tensor, masks: Tensor) -> Tensor:
        """The frame `Σ_b disperse(masks · cube)`. Both broadcast over the batch and the bands."""
        return self.disperse(masks * cube).sum(1)

    @kernels.accelerated("cassikit.kernels.shear:Spread", "cassikit.kernels.cuda.shear:Spread")
    def spread(self, frame: Tensor, masks: Tensor) -> Tensor:
        """The adjoint of `sum` in the cube."""
        return masks * self.align(frame[:, None])

    def _gather(self, planes: Tensor, columns: int, sign: int) -> Tensor:
        planes = F.pad(planes, (0, self.period - planes.shape[-1])).expand(-1, len(self.offsets), -1, -1)
        first = torch.arange(columns, device=planes.device) + sign * self.offsets[:, None, None]
        terms = [
            planes.gather(3, ((first + sign * tap) % self.period).expand(*planes.shape[:3], columns))
            * weights[:, None, None]
            for tap, weights in enumerate(self.taps)
        ]
        return sum(terms[1:], terms[0])
