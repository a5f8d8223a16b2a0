"""What lets one network serve any camera: a spectral basis, and a description of the camera."""

import math
from collections import deque
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import cassikit as ck
from cassikit.layers import Fold, band_cosines, full_precision, pad_to_multiple

#: A lamp is kept free of the first cosines, this many.
BROAD = 3


class Basis:
    """The first `rank` cosines over the bands, which are orthogonal for any band count.

    Coefficients are `(N, rank, H, W)`, channels last, and scaled so that all have a like range.
    """

    def __init__(self, rank: int, bands: int, like: Tensor) -> None:
        order = torch.arange(rank, dtype=like.dtype, device=like.device)
        self.cosines = band_cosines(bands, rank, like.device).to(like) * (1 + order.sign()).sqrt()
        self.spread = 1 / (1 + order / 2)
        self.lamp, self.matrix = like.new_ones(bands), self.cosines * self.spread

    def relight(self, gains: Tensor) -> None:
        """Multiply each band by a gain. The lamp keeps a mean of 1, so the coefficients keep their range.

        Its broad shape is left to the coefficients. The frame cannot tell the two apart, and on a real camera
        a small bias in the gains would build up there from stage to stage.
        """
        log = (self.lamp * gains).log()
        broad = self.cosines[:, :BROAD]
        lamp = (log - broad @ (log @ broad) / len(log)).exp()
        self.lamp = lamp / lamp.mean()
        self.matrix = self.cosines * self.spread * self.lamp[:, None]

    def cube(self, coefficients: Tensor) -> Tensor:
        matrix = self.matrix.expand(len(coefficients), -1, -1)
        with full_precision(matrix):
            return torch.bmm(matrix, coefficients.flatten(2)).unflatten(2, coefficients.shape[2:])

    def correlate(self, cube: Tensor) -> Tensor:
        """The mean over the bands of the cube times each cosine."""
        matrix = (self.cosines / len(self.cosines)).expand(len(cube), -1, -1)
        return torch.bmm(cube.flatten(2).mT, matrix).mT.unflatten(2, cube.shape[2:])

    def grey(self, y: Tensor, operator: ck.Operator) -> Tensor:
        """A grey start: the mean of the frame's pixels that each point of the scene reaches."""
        y, operator = operator.measurements(y)[0]
        white = operator.frame_masks().sum(1, keepdim=True)
        grey = operator.align(y[:, None] / (white + 0.01 * operator.bands)).mean(1)
        # Through a mask of both signs a pixel's light may cancel, so it is fitted by least squares.
        fitted = operator.align(y[:, None] * white).sum(1) / (operator.align(white.square()).sum(1) + 1)
        grey = torch.where(operator.masks.min() < -0.1, fitted, grey)
        return F.pad(grey[..., None], (0, len(self.spread) - 1)).permute(0, 3, 1, 2)


class BasisUnfolding(ck.Unfolding):
    """Unfolding over a `Basis`. Its denoiser works at half size, on features that pass between stages."""

    any_bands = True
    suits_bf16 = True
    bytes_per_voxel = 64
    rank: int

    def coefficients(self, y: Tensor, operator: ck.Operator, basis: Basis) -> Iterator[Tensor]:
        """The coefficient images after each stage."""
        raise NotImplementedError

    @property
    def fits_each_frame(self) -> bool:
        """Whether the basis changes with the frame, so that a batch is taken one frame at a time."""
        return False

    def forward(self, y: Tensor, operator: ck.Operator) -> Tensor:
        cubes = []
        for frames, camera in self._groups(y, operator):
            basis = Basis(self.rank, operator.bands, y)
            cubes.append(basis.cube(deque(self.coefficients(frames, camera, basis), maxlen=1)[0]))
        return torch.cat(cubes) if cubes[1:] else cubes[0]

    def iterates(self, y: Tensor, operator: ck.Operator) -> Iterator[Tensor]:
        runs = []
        for frames, camera in self._groups(y, operator):
            basis = Basis(self.rank, operator.bands, y)
            runs.append(map(basis.cube, self.coefficients(frames, camera, basis)))
        return map(torch.cat, zip(*runs, strict=True)) if runs[1:] else runs[0]

    def _groups(self, y: Tensor, operator: ck.Operator) -> list[tuple[Tensor, ck.Operator]]:
        if len(y) == 1 or not self.fits_each_frame:
            return [(y, operator)]
        return [(frame[None], _camera_of(operator, index)) for index, frame in enumerate(y)]

    def add_camera_layers(self, width: int) -> None:
        self.of_mask, self.of_camera = Fold(1, width), nn.Linear(4, width, bias=False)
        self.of_camera.weight.data *= 0.1

    def camera_features(self, operator: ck.Operator) -> Tensor:
        """The mask, and how the geometry and the spectral range differ from the field's usual camera."""
        step = max(2 if operator.step is None else abs(operator.step), 0.5)
        first, last = (min(max(operator.wavelengths[end], 400), 700) for end in (0, -1))
        facts = [math.log(operator.bands / 28), math.log(step / 2), (first - 450) / 100, (last - 650) / 100]
        described = self.of_camera(operator.mask.new_tensor(facts))[:, None, None]
        mask = pad_to_multiple(operator.masks.mean(1, keepdim=True) - 0.5, 2)
        return self.of_mask(mask).to(described) + described


def _camera_of(operator: ck.Operator, index: int) -> ck.Operator:
    """One frame's camera, where each frame of a batch may have its own mask and dead pixels."""
    camera, valid = operator.remasked(lambda masks: masks[index % len(masks), None]), operator.valid
    return camera if valid is None or valid.ndim < 3 else camera.replace(valid=valid[index % len(valid)])
