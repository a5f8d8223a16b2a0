"""The operator: a camera as a linear map."""

import copy
from collections.abc import Callable, Sequence
from itertools import accumulate, product
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from cassikit.errors import CassiError, unknown
from cassikit.limits import check_cube_size
from cassikit.operators.directions import DIRECTIONS, turn, turn_back, turn_shape
from cassikit.operators.optics import Optics, Shape
from cassikit.operators.solvers import Solver, diagonal_solver, iterative_solver
from cassikit.operators.subclasses import inherit_safely
from cassikit.operators.wavelengths import default_wavelengths


def as_float_tensor(values: Tensor | ArrayLike) -> Tensor:
    """A floating-point tensor as it is; anything else as float32."""
    if isinstance(values, Tensor):
        return values if values.is_floating_point() else values.float()
    return torch.from_numpy(np.array(values, dtype=np.float32, order="C"))


class Operator(nn.Module):
    """A linear camera, `y = Σ_b optics(gain[b] · mask[b] · x[b])`, from cubes `(N, B, H, W)` to frames.

    Build a camera from these parts, or subclass it. A subclass with its own `forward` gets its `adjoint` from
    autograd and its `solver` from conjugate gradients, unless it has its own. It must give `gram_diagonal`.
    If its frame is not on the scene's grid, it also gives `frame_shape`, `disperse` and `align`. Shapes are
    checked for it, and pixels that are not `valid` are set to 0.

    Args:
        mask: `(H, W)`, `(B, H, W)` for masks that differ per band, or `(N, 1 or B, H, W)`.
        bands: the number of bands B.
        gain: the sensitivity in each band.
        optics: the parts that follow the mask, in order, such as `Dispersion` and `Blur`.
        direction: the way that the optics move longer wavelengths: `right`, `left`, `down` or `up`.
        wavelengths: one per band, in nm.
        valid: 1 for the frame's pixels that count, 0 for dead or saturated ones.

    Raises:
        CassiError: if the sizes do not agree, or the mask is not finite.

    Examples:
        >>> camera = Operator(torch.ones(4, 6), 3, optics=[ck.Dispersion([0, 1, 3]), ck.Blur(0.5)])
        >>> camera(torch.ones(1, 3, 4, 6)).shape
        torch.Size([1, 4, 9])
    """

    mask: Tensor
    gain: Tensor | None
    valid: Tensor | None
    #: The mean shift from one band to the next, in pixels, if the camera has a prism.
    step: float | None = None
    #: Whether `gain` includes the lamp, as a white target gives it, so that a method need not look for one.
    lamp_known: bool = False

    def __init__(
        self,
        mask: Tensor | ArrayLike,
        bands: int = 28,
        *,
        gain: Tensor | ArrayLike | None = None,
        optics: Sequence[Optics] = (),
        direction: str = "right",
        wavelengths: Sequence[float] | None = None,
        valid: Tensor | ArrayLike | None = None,
    ) -> None:
        super().__init__()
        mask = as_float_tensor(mask)
        if mask.ndim not in (2, 3, 4) or (mask.ndim > 2 and mask.shape[-3] not in (1, bands)):
            raise CassiError(
                f"The mask has shape {tuple(mask.shape)}. Give (H, W), or ({bands}, H, W) for one per band."
            )
        check_cube_size(mask.shape[-2], mask.shape[-1], bands)
        if not torch.isfinite(mask).all():
            raise CassiError("The mask holds NaN or infinite values. Set those pixels to 0.")
        if direction not in DIRECTIONS:
            raise unknown("direction", direction, DIRECTIONS)
        self.bands, self.direction = bands, direction
        self.wavelengths = (
            default_wavelengths(bands) if wavelengths is None else tuple(map(float, wavelengths))
        )
        self.optics: Any = nn.ModuleList(optics).to(mask.device)
        if isinstance(mask, nn.Parameter):
            self.mask = mask
        else:
            self.register_buffer("mask", mask)
        for name, values in (("gain", gain), ("valid", valid)):
            self.register_buffer(name, None if values is None else as_float_tensor(values).to(mask))
        for name, listed in (("wavelengths", self.wavelengths), ("gains", self.gain)):
            if listed is not None and len(listed) != bands:
                raise CassiError(f"{len(listed)} {name} for {bands} bands. Give one per band.")

    def __init_subclass__(cls) -> None:
        """What was true of a parent's `forward` is not true of a new one."""
        inherit_safely(cls)

    # The linear map.

    def forward(self, cube: Tensor) -> Tensor:
        """`A x`, as `(N, *frame_shape)`."""
        self.check_cube(cube)
        return self.keep_valid(self.disperse(self.masks * cube).sum(1))

    def adjoint(self, frame: Tensor) -> Tensor:
        """`Aᵀ y`, as `(N, B, H, W)`."""
        self.check_frame(frame)
        return self.masks * self.align(self.keep_valid(frame)[:, None])

    def gram_diagonal(self, weights: Tensor | None = None) -> Tensor:
        """The diagonal of `A diag(weights) Aᵀ`, as a frame. The weights are `(N, 1 or B, H, W)`, or 1."""
        squares = self.masks.square() if weights is None else self.masks.square() * weights
        rows, columns = (1 + sum(part.footprint[axis] - 1 for part in self.optics) for axis in (0, 1))
        total = self.mask.new_zeros(())
        # Pixels that lie a footprint apart never meet on the sensor, so a comb of them is squared at once.
        for row, column in product(range(rows), range(columns)):
            comb = self.turn(self.mask.new_zeros(1, 1, *self.scene_shape))
            comb[..., row::rows, column::columns] = 1
            comb = self.turn_back(comb)
            total = total + (self.disperse(comb) * self.disperse(comb * squares)).sum(1)
        return self.keep_valid(total)

    def solver(self, mu: Tensor | float = 0.0) -> Solver:
        """A function that gives `(A Aᵀ + μI)⁻¹ y`, with 0 where the system is empty. `mu` broadcasts."""
        if all(part.footprint == (1, 1) for part in self.optics):
            return diagonal_solver(self.gram_diagonal() + mu)
        return iterative_solver(self, mu)

    def solve(self, frame: Tensor, mu: Tensor | float = 0.0) -> Tensor:
        """`solver(mu)` for one frame."""
        return self.solver(mu)(frame)

    # What networks read.

    @property
    def plain_masks(self) -> Tensor:
        """The mask alone, as `(1 or N, 1 or B, H, W)`."""
        return self.mask[(None,) * (4 - self.mask.ndim)]

    @property
    def masks(self) -> Tensor:
        """The mask times the gain, on the scene's grid, as `(1 or N, 1 or B, H, W)`."""
        return self.plain_masks if self.gain is None else self.plain_masks * self.gain[:, None, None]

    @property
    def scene_shape(self) -> Shape:
        """`(H, W)`."""
        return self.mask.shape[-2], self.mask.shape[-1]

    @property
    def frame_shape(self) -> Shape:
        """The frame's rows and columns."""
        return turn_shape(self._shapes()[-1], self.direction)

    def disperse(self, cube: Tensor) -> Tensor:
        """Move each band of `(N, 1 or B, H, W)` onto the frame's grid, with no mask and no sum."""
        planes = self.turn(cube).expand(-1, self.bands, -1, -1)
        for part in self.optics:
            planes = part(planes)
        return self.turn_back(planes)

    def align(self, planes: Tensor) -> Tensor:
        """The adjoint of `disperse`: from `(N, 1 or B, *frame_shape)` back onto the scene's grid."""
        planes = self.turn(planes).expand(-1, self.bands, -1, -1)
        for part, shape in reversed(list(zip(self.optics, self._shapes(), strict=False))):
            planes = part.adjoint(planes, shape)
        return self.turn_back(planes)

    def frame_masks(self) -> Tensor:
        """The mask of each band on the frame's grid, `(1 or N, B, *frame_shape)`."""
        return self.disperse(self.masks)

    def measurements(self, frame: Tensor) -> list[tuple[Tensor, Operator]]:
        """The separate exposures in a frame, each with its camera. The first sets a method's scale."""
        return [(frame, self)]

    def taps(self) -> Tensor | None:
        """If light moves along the rows alone, the share of each band that moves 0, 1, 2… strides."""
        return None

    # Cameras that are derived from this one. They share its tensors, and keep gradients.

    def replace(self, **fields: object) -> Self:
        """A copy with some attributes replaced."""
        other = copy.copy(self)
        other._parameters = {name: value for name, value in self._parameters.items() if name not in fields}
        other._buffers = dict(self._buffers)
        other._modules = dict(self._modules)
        for name, value in fields.items():
            if isinstance(value, Tensor):
                other._buffers[name] = value
            else:
                setattr(other, name, value)
        return other

    def remasked(self, change: Callable[[Tensor], Tensor]) -> Self:
        """This camera with a function applied to its mask, which it gets as `(1 or N, 1 or B, H, W)`."""
        return self.replace(mask=change(self.plain_masks))

    def corrected(self, change: Tensor) -> Self:
        """This camera with `change`, `(N, B, *frame_shape)`, added to its `frame_masks`."""
        return self.replace(mask=self.masks + self.align(change), gain=None)

    def widened(self) -> Self:
        """This camera on a scene as large as the frame, masked off beyond the true scene."""
        return self

    def upright(self) -> Self:
        """This camera as seen through `turn`, so that longer wavelengths move right."""
        if self.direction == "right":
            return self
        valid = None if self.valid is None else self.turn(self.valid)
        return self.replace(mask=self.turn(self.mask).contiguous(), valid=valid, direction="right")

    def rows(self, rows: slice) -> Self | None:
        """The camera of a strip of rows, or `None` if a row of the frame sees other rows of the scene."""
        if self.direction in ("down", "up") or any(part.footprint[0] > 1 for part in self.optics):
            return None
        valid = None if self.valid is None else self.valid[..., rows, :]
        return self.replace(mask=self.mask[..., rows, :], valid=valid)

    # Small helpers.

    def turn(self, image: Tensor) -> Tensor:
        """Flip or transpose a frame or cube so that longer wavelengths move right."""
        return turn(image, self.direction)

    def turn_back(self, image: Tensor) -> Tensor:
        """The inverse of `turn`."""
        return turn_back(image, self.direction)

    def keep_valid(self, frame: Tensor) -> Tensor:
        """The frame with its dead and saturated pixels set to 0."""
        return frame if self.valid is None else frame * self.valid

    def check_cube(self, cube: Tensor) -> None:
        """Refuse a cube of another size than this camera's."""
        expected = (self.bands, *self.scene_shape)
        if cube.ndim != 4 or tuple(cube.shape[1:]) != expected:
            raise CassiError(
                f"The cube has shape {tuple(cube.shape)}, but this camera takes "
                f"(N, {', '.join(map(str, expected))}). Check the mask's size and the band count."
            )

    def check_frame(self, frame: Tensor) -> None:
        """Refuse a frame of another size than this camera's."""
        if frame.ndim != 3 or tuple(frame.shape[1:]) != self.frame_shape:
            raise CassiError(
                f"The frame has shape {tuple(frame.shape)}, but this camera gives "
                f"(N, {self.frame_shape[0]}, {self.frame_shape[1]}). "
                "Check the mask's size, the band count, the step and the direction."
            )

    def _shapes(self) -> list[Shape]:
        """The upright planes' shape before each part of the optics, and after the last."""
        scene = turn_shape(self.scene_shape, self.direction)
        return list(accumulate(self.optics, lambda shape, part: part.output_shape(shape), initial=scene))
