"""What lies between the mask and the sensor. Each part moves the light within each band, and is linear."""

import math
from collections.abc import Callable, Sequence
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cassikit.errors import CassiError
from cassikit.limits import MAX_SIDE
from cassikit.operators.shear import Shear
from cassikit.operators.solvers import has_float64

Shape = tuple[int, int]


class Optics(nn.Module):
    """A linear map of `(N, B, H, W)` planes that keeps the bands apart. Longer wavelengths move right.

    Attributes:
        footprint: the rows and columns over which it spreads one pixel.
    """

    footprint: Shape = (1, 1)

    def adjoint(self, planes: Tensor, shape: Shape) -> Tensor:
        """The transpose of `forward`, back onto planes of this shape."""
        raise NotImplementedError

    def output_shape(self, shape: Shape) -> Shape:
        """The shape that `forward` gives to planes of this shape."""
        return shape


class Dispersion(Optics):
    """A prism or grating. A fractional shift splits a pixel linearly between its two neighbours.

    Args:
        shifts: how far each band moves, in pixels from 0 up. A tensor keeps its gradient.
        length: the sensor's columns, by default all that light reaches. Light beyond them is lost.
        wrap: light that leaves one side comes in at the other.
    """

    shifts: Tensor

    def __init__(
        self, shifts: Tensor | Sequence[float], length: int | None = None, wrap: bool = False
    ) -> None:
        super().__init__()
        if not isinstance(shifts, Tensor):
            # Rounding keeps 0.1 · 30 from becoming a fractional shift and a wider frame.
            shifts = torch.tensor([round(float(shift), 6) for shift in shifts], dtype=torch.float64)
        if shifts.ndim != 1 or not ((shifts >= 0) & (shifts <= MAX_SIDE)).all():
            raise CassiError(
                f"Each band needs one shift from 0 to {MAX_SIDE} pixels. Give a positive step, and set the "
                "direction to left or up if longer wavelengths move that way."
            )
        self.register_buffer("shifts", shifts)
        self.length, self.wrap, listed = length, wrap, shifts.tolist()
        self.fractional = shifts.requires_grad or any(shift % 1 for shift in listed)
        self.footprint = (1, 2 if self.fractional else 1)
        #: The furthest that light moves, and a distance of which every move is a multiple, in whole pixels.
        self.reach = math.ceil(max(listed))
        self.stride = 1 if self.fractional else math.gcd(*map(int, listed))

    def forward(self, planes: Tensor) -> Tensor:
        return self.shear(planes.shape[-1], planes).disperse(planes)

    def adjoint(self, planes: Tensor, shape: Shape) -> Tensor:
        return self.shear(shape[1], planes).align(planes)

    def output_shape(self, shape: Shape) -> Shape:
        return shape[0], self.length or self.lit_length(shape[1])

    def lit_length(self, width: int) -> int:
        """The columns that light reaches, from a scene this wide."""
        return width if self.wrap else width + self.reach

    def shear(self, width: int, like: Tensor) -> Shear:
        offsets = self.shifts.detach().floor()
        fractions = (self.shifts - offsets).to(like)
        taps = torch.stack([1 - fractions, fractions] if self.fractional else [1 - fractions])
        length = self.length or self.lit_length(width)
        return Shear(offsets.long(), taps, width, max(length, self.lit_length(width)), length)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Listed shifts are float64, which must not stop a move to a device without it."""
        if self.shifts.dtype == torch.float64 and not has_float64(fn(torch.empty(0)).device):
            self.shifts = self.shifts.float()
        return super()._apply(fn, recurse)


class Blur(Optics):
    """A Gaussian blur of `sigma` pixels, cut off at three times that. Light that leaves the frame is lost."""

    def __init__(self, sigma: float) -> None:
        super().__init__()
        if not 0 < sigma <= 10:
            raise CassiError(f"A blur of {sigma} pixels is out of range. Give more than 0, and at most 10.")
        self.sigma, self.radius = sigma, math.ceil(3 * sigma)
        self.footprint = (2 * self.radius + 1, 2 * self.radius + 1)

    def forward(self, planes: Tensor) -> Tensor:
        offsets = torch.arange(-self.radius, self.radius + 1, dtype=planes.dtype, device=planes.device)
        taps = torch.exp(-0.5 * (offsets / self.sigma) ** 2)
        window = (torch.outer(taps, taps) / taps.sum() ** 2).expand(planes.shape[1], 1, -1, -1)
        return F.conv2d(planes, window, padding=self.radius, groups=planes.shape[1])

    def adjoint(self, planes: Tensor, shape: Shape) -> Tensor:
        return self(planes)
