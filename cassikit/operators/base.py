"""The operator interface."""

import copy
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from cassikit.errors import CassiError
from cassikit.limits import check_cube_size
from cassikit.wavelengths import default_wavelengths


def as_float_tensor(values: Tensor | ArrayLike) -> Tensor:
    """A floating-point tensor as it is; anything else as float32."""
    if isinstance(values, Tensor):
        return values if values.is_floating_point() else values.float()
    return torch.from_numpy(np.array(values, dtype=np.float32, order="C"))


class Operator(nn.Module):
    """A linear camera `y = A x`, from cubes `(N, B, H, W)` to frames `(N, *frame_shape)`.

    As it stands, this class multiplies each band by its mask and sums: `y = Σ_b mask[b] · x[b]`.
    A camera that does more overrides `forward`, `adjoint` and `gram_diagonal`. If its frame is not
    on the scene's grid it also overrides `frame_shape`, `disperse` and `align`, and if `A Aᵀ` is not
    diagonal, `solver`.

    Args:
        mask: `(H, W)`, `(B, H, W)` for masks that differ per band, or `(N, 1 or B, H, W)`.
        bands: the number of bands B.
        wavelengths: one per band, in nm.
        valid: 1 for the frame's pixels that count, 0 for dead or saturated ones, which measure 0.
    """

    mask: Tensor
    valid: Tensor | None
    #: Whether each row of the frame sees the same row of the scene alone, so that strips can be cut.
    separate_rows = False
    #: Whether the bands land `step` pixels apart, as in the frames that training simulates.
    sheared = False

    def __init__(
        self,
        mask: Tensor | ArrayLike,
        bands: int = 28,
        *,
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
        self.bands = bands
        self.wavelengths = (
            default_wavelengths(bands) if wavelengths is None else tuple(map(float, wavelengths))
        )
        if len(self.wavelengths) != bands:
            raise CassiError(f"{len(self.wavelengths)} wavelengths for {bands} bands. Give one per band.")
        if isinstance(mask, nn.Parameter):
            self.mask = mask
        else:
            self.register_buffer("mask", mask)
        self.register_buffer("valid", None if valid is None else as_float_tensor(valid).to(mask))

    @property
    def masks(self) -> Tensor:
        """The mask on the scene's grid, as `(1 or N, 1 or B, H, W)`."""
        return self.mask[(None,) * (4 - self.mask.ndim)]

    @property
    def scene_shape(self) -> tuple[int, int]:
        return self.mask.shape[-2], self.mask.shape[-1]

    @property
    def frame_shape(self) -> tuple[int, int]:
        return self.scene_shape

    def forward(self, cube: Tensor) -> Tensor:
        """`A x`."""
        self.check_cube(cube)
        return self.keep_valid((self.masks * cube).sum(1))

    def adjoint(self, frame: Tensor) -> Tensor:
        """`Aᵀ y`."""
        self.check_frame(frame)
        return self.masks.expand(-1, self.bands, -1, -1) * self.keep_valid(frame)[:, None]

    def gram_diagonal(self, weights: Tensor | None = None) -> Tensor:
        """The diagonal of `A diag(weights) Aᵀ` as a frame. The weights are `(N, 1 or B, H, W)`, or 1."""
        squares = self.masks.square() if weights is None else self.masks.square() * weights
        return self.keep_valid(squares.expand(-1, self.bands, -1, -1).sum(1))

    def solve(self, frame: Tensor, mu: Tensor | float = 0.0) -> Tensor:
        """`(A Aᵀ + μI)⁻¹ y`, with 0 at pixels where the system is empty. `mu` broadcasts over frames."""
        return self.solver(mu)(frame)

    def solver(self, mu: Tensor | float = 0.0) -> Callable[[Tensor], Tensor]:
        """`solve` for one μ and many frames, with the work that they share done once."""
        diagonal = self.gram_diagonal() + mu
        diagonal = diagonal.masked_fill(diagonal == 0, torch.inf)
        return lambda frame: frame / diagonal

    def disperse(self, cube: Tensor) -> Tensor:
        """Move each band of `(N, 1 or B, H, W)` onto the frame's grid, with no mask and no sum."""
        return cube.expand(-1, self.bands, -1, -1)

    def align(self, planes: Tensor) -> Tensor:
        """The adjoint of `disperse`: from `(N, 1 or B, *frame_shape)` back onto the scene's grid."""
        return planes.expand(-1, self.bands, -1, -1)

    def frame_masks(self) -> Tensor:
        """The mask of each band on the frame's grid, `(1 or N, B, *frame_shape)`."""
        return self.disperse(self.masks)

    def corrected(self, change: Tensor) -> Self:
        """This camera with `change`, `(N, B, *frame_shape)`, added to its `frame_masks`."""
        return self.replace(mask=self.masks + self.align(change))

    def scaled(self, factor: Tensor) -> Self:
        """This camera with its mask multiplied by `factor`, `(1 or N, 1, 1, 1)`."""
        return self.replace(mask=self.masks * factor)

    def widened(self) -> Self:
        """This camera on a scene as large as the frame, masked off beyond the true scene."""
        return self

    def upright(self) -> Self:
        """This camera as seen through `turn`, so that longer wavelengths move right."""
        return self

    def turn(self, image: Tensor) -> Tensor:
        """Flip or transpose a frame or cube so that longer wavelengths move right."""
        return image

    def turn_back(self, image: Tensor) -> Tensor:
        """The inverse of `turn`."""
        return image

    def rows(self, rows: slice) -> Self:
        """The camera of a strip of rows. It needs `separate_rows`."""
        valid = None if self.valid is None else self.valid[..., rows, :]
        return self.replace(mask=self.mask[..., rows, :], valid=valid)

    def replace(self, **fields: object) -> Self:
        """A copy with some attributes replaced. It shares the other tensors, and keeps gradients."""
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

    def keep_valid(self, frame: Tensor) -> Tensor:
        """The frame with its dead and saturated pixels set to 0."""
        return frame if self.valid is None else frame * self.valid

    def check_cube(self, cube: Tensor) -> None:
        expected = (self.bands, *self.scene_shape)
        if cube.ndim != 4 or tuple(cube.shape[1:]) != expected:
            raise CassiError(
                f"The cube has shape {tuple(cube.shape)}, but this camera takes "
                f"(N, {', '.join(map(str, expected))}). Check the mask's size and the band count."
            )

    def check_frame(self, frame: Tensor) -> None:
        if frame.ndim != 3 or tuple(frame.shape[1:]) != self.frame_shape:
            raise CassiError(
                f"The frame has shape {tuple(frame.shape)}, but this camera gives "
                f"(N, {self.frame_shape[0]}, {self.frame_shape[1]}). "
                "Check the mask's size, the band count, the step and the direction."
            )
