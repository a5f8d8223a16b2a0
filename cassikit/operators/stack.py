"""Several measurements of one scene."""

from collections.abc import Callable, Iterable
from typing import Any, Self

import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor, nn

from cassikit.errors import CassiError
from cassikit.operators.base import Operator
from cassikit.operators.optics import Shape


class Stack(Operator):
    """Several cameras that see one scene, such as further shots or the channels of a side camera.

    Their frames are stacked from top to bottom, and a narrower one is filled out with zeros on the right.
    Networks read the first camera's mask, and its frame sets their scale.

    Args:
        cameras: operators with one scene shape and band count.
        valid: 1 for the pixels of the stacked frame that count.

    Raises:
        CassiError: if the cameras see different scenes.

    Examples:
        >>> coded, grey = ck.SingleDisperser(torch.ones(4, 6), 3), ck.Operator(torch.ones(4, 6), 3)
        >>> Stack(coded, grey).frame_shape
        (8, 10)
    """

    def __init__(self, *cameras: Operator, valid: Tensor | ArrayLike | None = None) -> None:
        if len({(camera.bands, camera.scene_shape) for camera in cameras}) != 1:
            raise CassiError("A stack needs one or more cameras, with one scene size and band count.")
        first = cameras[0]
        super().__init__(first.masks.detach(), first.bands, wavelengths=first.wavelengths, valid=valid)
        self.cameras: Any = nn.ModuleList(cameras)
        self.step = first.step

    @property
    def masks(self) -> Tensor:
        return self.cameras[0].masks

    @property
    def frame_shape(self) -> Shape:
        rows, columns = zip(*(camera.frame_shape for camera in self.cameras), strict=True)
        return sum(rows), max(columns)

    def join(self, frames: Iterable[Tensor]) -> Tensor:
        """One frame from each camera's own, `(N, rows, columns)`."""
        frames = list(frames)
        count, width = max(map(len, frames)), self.frame_shape[1]
        padded = (F.pad(frame, (0, width - frame.shape[-1])) for frame in frames)
        return torch.cat([frame.expand(count, *frame.shape[1:]) for frame in padded], -2)

    def split(self, frame: Tensor) -> list[tuple[Tensor, Operator]]:
        """The inverse of `join`: each camera's frame, with that camera."""
        parts = frame.split([camera.frame_shape[0] for camera in self.cameras], -2)
        return [
            (part[..., : camera.frame_shape[1]], camera)
            for part, camera in zip(parts, self.cameras, strict=True)
        ]

    def forward(self, cube: Tensor) -> Tensor:
        return self.join(camera(cube) for camera in self.cameras)

    def adjoint(self, frame: Tensor) -> Tensor:
        return _total(camera.adjoint(part) for part, camera in self.split(frame))

    def gram_diagonal(self, weights: Tensor | None = None) -> Tensor:
        return self.join(camera.gram_diagonal(weights) for camera in self.cameras)

    def disperse(self, cube: Tensor) -> Tensor:
        return self.join(camera.disperse(cube) for camera in self.cameras)

    def align(self, planes: Tensor) -> Tensor:
        return _total(camera.align(part) for part, camera in self.split(planes))

    def frame_masks(self) -> Tensor:
        return self.join(camera.frame_masks() for camera in self.cameras)

    def measurements(self, frame: Tensor) -> list[tuple[Tensor, Operator]]:
        parts = self.split(frame)
        if self.valid is not None:
            cameras = (
                camera.replace(valid=camera.keep_valid(valid)) for valid, camera in self.split(self.valid)
            )
            parts = [(part, camera) for (part, _), camera in zip(parts, cameras, strict=True)]
        return [measurement for part, camera in parts for measurement in camera.measurements(part)]

    def remasked(self, change: Callable[[Tensor], Tensor]) -> Self:
        return self.replace(cameras=nn.ModuleList(camera.remasked(change) for camera in self.cameras))

    def corrected(self, change: Tensor) -> Self:
        return self.replace(
            cameras=nn.ModuleList(camera.corrected(part) for part, camera in self.split(change))
        )


def _total(cubes: Iterable[Tensor]) -> Tensor:
    first, *others = cubes
    return sum(others, first)
