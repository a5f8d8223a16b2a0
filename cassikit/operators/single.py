"""The single-disperser camera."""

import math
from collections.abc import Callable, Sequence
from typing import Self

import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor

from cassikit.errors import CassiError, unknown
from cassikit.limits import MAX_SIDE
from cassikit.operators.base import Operator
from cassikit.operators.shear import Shear
from cassikit.operators.solvers import conjugate_gradient, tridiagonal_solver

DIRECTIONS = ("right", "left", "down", "up")


class SingleDisperser(Operator):
    """A mask, then a prism, then the sensor: `y[h, w + d·b] += M[h, w] · x[b, h, w]`.

    A fractional shift splits a pixel linearly between its two neighbours.

    Args:
        step: the shift d from one band to the next, in pixels.
        direction: the way that longer wavelengths move.
        shifts: one shift per band, 0 or more, in place of `step`. A tensor keeps its gradient.
        frame_shape: by default the full dispersed size. If the frame is shorter or longer along the
            dispersion, band 0 keeps its place and light that falls outside is lost.
        wrap: light that leaves one side comes in at the other, so the frame is the scene's size.
            Every pixel of a small training patch then sums all the bands, as in a large frame.

    >>> operator = SingleDisperser(torch.ones(4, 6), bands=3, step=1.5)
    >>> operator(torch.ones(1, 3, 4, 6)).shape
    torch.Size([1, 4, 9])
    """

    shifts: Tensor
    sheared = True

    def __init__(
        self,
        mask: Tensor | ArrayLike,
        bands: int = 28,
        step: float = 2,
        direction: str = "right",
        *,
        shifts: Tensor | Sequence[float] | None = None,
        wavelengths: Sequence[float] | None = None,
        frame_shape: tuple[int, int] | None = None,
        valid: Tensor | ArrayLike | None = None,
        wrap: bool = False,
    ) -> None:
        super().__init__(mask, bands, wavelengths=wavelengths, valid=valid)
        if direction not in DIRECTIONS:
            raise unknown("direction", direction, DIRECTIONS)
        self.direction = direction
        if shifts is None:
            shifts = [step * band for band in range(bands)]
        if not isinstance(shifts, Tensor):
            # Rounding keeps 0.1 · 30 from becoming a fractional shift and a wider frame.
            shifts = torch.tensor([round(float(shift), 6) for shift in shifts], dtype=self.mask.dtype)
        if shifts.shape != (bands,) or not ((shifts >= 0) & (shifts <= MAX_SIDE)).all():
            raise CassiError(
                f"Each of the {bands} bands needs one shift from 0 to {MAX_SIDE} pixels. Give a positive "
                "step, and set the direction to left or up if longer wavelengths move that way."
            )
        self.register_buffer("shifts", shifts.to(self.mask))
        listed = shifts.tolist()
        self.step = (listed[-1] - listed[0]) / (bands - 1) if bands > 1 else float(step)
        self.fractional = shifts.requires_grad or any(shift % 1 for shift in listed)

        rows, width = self._turn_shape(self.scene_shape)
        #: The furthest that light moves, and a distance of which every move is a multiple, in whole pixels.
        self.reach = math.ceil(max(listed))
        self.stride = 1 if self.fractional else math.gcd(*map(int, listed), width * wrap) or 1
        full = width if wrap else width + self.reach
        frame_rows, self.length = self._turn_shape(frame_shape) if frame_shape else (rows, full)
        if frame_rows != rows or not 0 < self.length <= (full if wrap else 2 * full):
            raise CassiError(
                f"A frame of {frame_shape} does not fit this camera, which gives "
                f"{self._turn_shape((rows, full))}. Check the mask, the bands, the step and the direction."
            )
        self.period = max(full, self.length)
        self.wrap = wrap
        if self.valid is not None and tuple(self.valid.shape[-2:]) != self.frame_shape:
            raise CassiError(f"`valid` is {tuple(self.valid.shape)}. Give the frame's {self.frame_shape}.")

    @property
    def frame_shape(self) -> tuple[int, int]:
        return self._turn_shape((self._turn_shape(self.scene_shape)[0], self.length))

    @property
    def separate_rows(self) -> bool:  # type: ignore[override]
        return self.direction in ("right", "left")

    def forward(self, cube: Tensor) -> Tensor:
        self.check_cube(cube)
        return self.keep_valid(self.turn_back(self._shear().sum(self.turn(cube), self.turn(self.masks))))

    def adjoint(self, frame: Tensor) -> Tensor:
        self.check_frame(frame)
        return self.turn_back(self._shear().spread(self.turn(self.keep_valid(frame)), self.turn(self.masks)))

    def disperse(self, cube: Tensor) -> Tensor:
        return self.turn_back(self._shear().disperse(self.turn(cube)))

    def align(self, planes: Tensor) -> Tensor:
        return self.turn_back(self._shear().align(self.turn(planes)))

    def gram_diagonal(self, weights: Tensor | None = None) -> Tensor:
        shear, masks = self._shear(), self.turn(self.masks)
        weighted = masks if weights is None else masks * self.turn(weights)
        return self.keep_valid(self.turn_back(shear._replace(taps=shear.taps.square()).sum(weighted, masks)))

    def solver(self, mu: Tensor | float = 0.0) -> Callable[[Tensor], Tensor]:
        if not self.fractional:
            return super().solver(mu)
        if self.wrap:
            return lambda frame: conjugate_gradient(self, frame, mu)
        # Neighbours along the dispersion share the pixels that are split between them.
        shear, masks = self._shear(), self.turn(self.masks)
        upper = shear._replace(taps=shear.taps.prod(0, keepdim=True)).sum(masks, masks)[..., :-1]
        if self.valid is not None:
            valid = self.turn(self.valid)
            upper = upper * valid[..., :-1] * valid[..., 1:]
        solve = tridiagonal_solver(self.turn(self.gram_diagonal() + mu), upper)
        return lambda frame: self.turn_back(solve(self.turn(frame)))

    def taps(self) -> Tensor:
        """The share of each band's light that moves 0, 1, 2… strides, as `(reach / stride + 1, B)`."""
        shear = self._shear()
        moves = torch.arange(0, self.reach + 1, self.stride, device=self.shifts.device)[:, None]
        return torch.stack([(moves == shear.offsets + t) * tap for t, tap in enumerate(shear.taps)]).sum(0)

    def widened(self) -> Self:
        masks = self.turn(self.masks)
        wide = self.turn_back(F.pad(masks, (0, self.period - masks.shape[-1])))
        return self.replace(mask=wide, wrap=True, stride=math.gcd(self.stride, self.period))

    def upright(self) -> Self:
        if self.direction == "right":
            return self
        valid = None if self.valid is None else self.turn(self.valid)
        return self.replace(mask=self.turn(self.mask).contiguous(), valid=valid, direction="right")

    def turn(self, image: Tensor) -> Tensor:
        image = image.mT if self.direction in ("down", "up") else image
        return image.flip(-1) if self.direction in ("left", "up") else image

    def turn_back(self, image: Tensor) -> Tensor:
        image = image.flip(-1) if self.direction in ("left", "up") else image
        return image.mT if self.direction in ("down", "up") else image

    def _turn_shape(self, shape: tuple[int, int]) -> tuple[int, int]:
        return (shape[1], shape[0]) if self.direction in ("down", "up") else (shape[0], shape[1])

    def _shear(self) -> Shear:
        offsets = self.shifts.detach().floor()
        fractions = self.shifts - offsets
        taps = torch.stack([1 - fractions, fractions][: 1 + self.fractional])
        return Shear(offsets.long(), taps, self._turn_shape(self.scene_shape)[1], self.period, self.length)
