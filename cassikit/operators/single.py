"""The single-disperser camera."""

import copy
import math
from collections.abc import Sequence
from typing import Self

import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor, nn

from cassikit.errors import CassiError
from cassikit.operators.base import Operator
from cassikit.operators.directions import turn_shape
from cassikit.operators.optics import Dispersion, Shape
from cassikit.operators.shear import Shear
from cassikit.operators.solvers import Solver, iterative_solver, tridiagonal_solver


class SingleDisperser(Operator):
    """A mask, then a prism, then the sensor: `y[h, w + d·b] += gain[b] · M[h, w] · x[b, h, w]`.

    It is an `Operator` with one `Dispersion`, computed in one pass and solved exactly.

    Args:
        mask: `(H, W)`, `(B, H, W)` for masks that differ per band, or `(N, 1 or B, H, W)`.
        bands: the number of bands B.
        step: the shift d from one band to the next, in pixels. It may be fractional.
        direction: the way that longer wavelengths move: `right`, `left`, `down` or `up`.
        shifts: one shift per band, 0 or more, in place of `step`. A tensor keeps its gradient.
        gain: the sensitivity in each band.
        wavelengths: one per band, in nm.
        frame_shape: by default the full dispersed size. If the frame is shorter or longer along the
            dispersion, band 0 keeps its place and light that falls outside is lost.
        valid: 1 for the frame's pixels that count, 0 for dead or saturated ones.
        wrap: light that leaves one side comes in at the other, so the frame is the scene's size.
            Every pixel of a small training patch then sums all the bands, as in a large frame.

    Raises:
        CassiError: if the sizes do not agree.

    Examples:
        >>> operator = SingleDisperser(torch.ones(4, 6), bands=3, step=1.5)
        >>> operator(torch.ones(1, 3, 4, 6)).shape
        torch.Size([1, 4, 9])
    """

    step: float

    def __init__(
        self,
        mask: Tensor | ArrayLike,
        bands: int = 28,
        step: float = 2,
        direction: str = "right",
        *,
        shifts: Tensor | Sequence[float] | None = None,
        gain: Tensor | ArrayLike | None = None,
        wavelengths: Sequence[float] | None = None,
        frame_shape: Shape | None = None,
        valid: Tensor | ArrayLike | None = None,
        wrap: bool = False,
    ) -> None:
        super().__init__(mask, bands, gain=gain, direction=direction, wavelengths=wavelengths, valid=valid)
        prism = Dispersion([step * band for band in range(bands)] if shifts is None else shifts, wrap=wrap)
        if len(prism.shifts) != bands:
            raise CassiError(f"{len(prism.shifts)} shifts for {bands} bands. Give one shift per band.")
        listed = prism.shifts.tolist()
        self.step = (listed[-1] - listed[0]) / (bands - 1) if bands > 1 else float(step)
        self.optics.append(prism.to(self.mask))
        if frame_shape:
            rows, full = self._shapes()[-1]
            frame_rows, prism.length = turn_shape(frame_shape, direction)
            if frame_rows != rows or not 0 < prism.length <= (full if wrap else 2 * full):
                raise CassiError(
                    f"A frame of {frame_shape} does not fit this camera, which gives "
                    f"{turn_shape((rows, full), direction)}. Check the mask, the bands, the step and the "
                    "direction."
                )
        if self.valid is not None and tuple(self.valid.shape[-2:]) != self.frame_shape:
            raise CassiError(f"`valid` is {tuple(self.valid.shape)}. Give the frame's {self.frame_shape}.")

    @property
    def prism(self) -> Dispersion:
        """The one part of its optics."""
        return self.optics[0]

    @property
    def shifts(self) -> Tensor:
        """How far each band moves, in pixels."""
        return self.prism.shifts

    @property
    def stride(self) -> int:
        """A distance in pixels of which every move is a multiple."""
        return math.gcd(self.prism.stride, self._width if self.prism.wrap else 0) or 1

    def forward(self, cube: Tensor) -> Tensor:
        return self.turn_back(self._shear().sum(self.turn(cube), self.turn(self.plain_masks)))

    def adjoint(self, frame: Tensor) -> Tensor:
        return self.turn_back(self._shear().spread(self.turn(frame), self.turn(self.plain_masks)))

    def gram_diagonal(self, weights: Tensor | None = None) -> Tensor:
        shear, mask = self._shear(), self.turn(self.plain_masks)
        weighted = mask if weights is None else mask * self.turn(weights)
        return self.turn_back(shear._replace(taps=shear.taps.square()).sum(weighted, mask))

    def solver(self, mu: Tensor | float = 0.0) -> Solver:
        if not self.prism.fractional:
            return super().solver(mu)
        if self.prism.wrap:
            return iterative_solver(self, mu)
        # Neighbours along the dispersion share the pixels that are split between them.
        shear, mask = self._shear(), self.turn(self.plain_masks)
        upper = shear._replace(taps=shear.taps.prod(0, keepdim=True)).sum(mask, mask)[..., :-1]
        if self.valid is not None:
            valid = self.turn(self.valid)
            upper = upper * valid[..., :-1] * valid[..., 1:]
        solve = tridiagonal_solver(self.turn(self.gram_diagonal() + mu), upper)
        return lambda frame: self.turn_back(solve(self.turn(frame)))

    def taps(self) -> Tensor:
        shear = self._shear()
        moves = torch.arange(self.prism.reach + 1, device=self.shifts.device)[:: self.stride, None]
        return torch.stack([(moves == shear.offsets + t) * tap for t, tap in enumerate(shear.taps)]).sum(0)

    def widened(self) -> Self:
        shear = self._shear()
        wide = self.turn_back(F.pad(self.turn(self.plain_masks), (0, shear.period - shear.width)))
        prism = copy.copy(self.prism)
        prism.length, prism.wrap = shear.length, True
        return self.replace(mask=wide, optics=nn.ModuleList([prism]))

    def rows(self, rows: slice) -> Self | None:
        """Its own `forward` is its parts', so it keeps their strips."""
        return super().rows(rows)

    @property
    def _width(self) -> int:
        return turn_shape(self.scene_shape, self.direction)[1]

    def _shear(self) -> Shear:
        """The prism, with the gain folded into its taps."""
        shear = self.prism.shear(self._width, self.mask)
        return shear if self.gain is None else shear._replace(taps=shear.taps * self.gain)
