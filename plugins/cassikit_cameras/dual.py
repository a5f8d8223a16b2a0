"""The dual-disperser camera."""

import math
from collections.abc import Sequence

import torch
from numpy.typing import ArrayLike
from torch import Tensor

import cassikit as ck


class DualDisperser(ck.Operator):
    """A prism, the mask, and a prism that undoes the first: `y[h, w] = Σ_b M[h, w + d·b] · x[b, h, w]`.

    Each band meets its own part of the mask, which is therefore longer than the scene by the spread of the
    dispersion. The frame has the scene's size. The arguments are those of `SingleDisperser`.

    >>> DualDisperser(torch.ones(4, 10), bands=3, step=2).frame_shape
    (4, 6)
    """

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
        aperture = ck.SingleDisperser(mask, bands, step, direction, shifts=shifts)
        spread = math.ceil(aperture.shifts.max())
        masks = aperture.turn(aperture.masks)
        if masks.shape[-1] <= spread:
            raise ck.CassiError(
                f"The mask is {masks.shape[-1]} pixels long, but the bands alone spread over {spread}. "
                "A dual disperser's mask is longer than its scene: give all of it."
            )
        prism = ck.SingleDisperser(torch.ones_like(masks[0, 0, :, spread:]), bands, step, shifts=shifts)
        super().__init__(aperture.turn_back(prism.align(masks)), bands, wavelengths=wavelengths, valid=valid)
        self.step = aperture.step
