"""What lets one network serve any camera: a spectral basis, and a description of the camera."""

import copy
import math
from collections import deque
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import cassikit as ck
from cassikit.layers import Fold, band_cosines, full_precision, pad_to_multiple

#: A lamp's broad shape is its first cosines, this many.
BROAD = 4
#: The fine structure that errors of the camera alone give a lamp, as the spread of its logarithm.
SPURIOUS = 0.05
#: In finding the tint, no band counts as fainter than this share of the brightest.
FAINTEST = 0.02


class Basis:
    """The first `rank` cosines over the bands, which are orthogonal for any band count.

    Coefficients are `(N, rank, H, W)`, channels last, and scaled so that all have a like range.
    """

    def __init__(self, rank: int, bands: int, like: Tensor) -> None:
        order = torch.arange(rank, dtype=like.dtype, device=like.device)
        self.cosines = band_cosines(bands, rank, like.device).to(like) * (1 + order.sign()).sqrt()
        self.spread = 1 / (1 + order / 2)
        self.lamp = self.tint = like.new_ones(bands)
        self.matrix = self.cosines * self.spread

    def first_cosines(self, count: int) -> Tensor:
        """`(bands, count)`, from -1 to 1, whatever the rank."""
        return band_cosines(len(self.lamp), count, self.lamp.device).to(self.lamp)

    def relit(self, gains: Tensor) -> Basis:
        """With each band times a gain. The lamp keeps a mean of 1, so the coefficients keep their range.

        On a real camera, a small bias in the gains would build up in the lamp's broad shape. A true lamp that
        matters has fine structure too, so that sets a limit to each broad cosine.
        """
        log = (self.lamp * gains).log()
        broad = self.cosines[:, :BROAD]
        shape = log @ broad / len(log)
        fine = log - broad @ shape
        limit = (fine.std() - SPURIOUS).clamp_min(0)
        return self._with((fine + broad @ shape.clamp(-limit, limit)).exp(), self.tint)

    def tinted(self, spectrum: Tensor, power: float) -> Basis:
        """With every cosine times a power of a mean spectrum, so that faint bands get small errors."""
        share = spectrum / spectrum.abs().max().clamp_min(1e-20)
        return self._with(self.lamp, share.clamp_min(FAINTEST) ** power)

    def _with(self, lamp: Tensor, tint: Tensor) -> Basis:
        other = copy.copy(self)
        other.lamp = lamp / lamp.mean()
        other.tint = tint / (tint * other.lamp).mean()
        other.matrix = self.cosines * self.spread * other.light[:, None]
        return other

    @property
    def light(self) -> Tensor:
        """What every cosine is multiplied by."""
        return self.lamp * self.tint

    def cube(self, coefficients: Tensor, scale: float = 1) -> Tensor:
        matrix = (self.matrix * scale).expand(len(coefficients), -1, -1)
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


def geometry(operator: ck.Operator) -> list[float]:
    """How the bands, the step and the spectral range differ from those of the field's usual camera."""
    step = max(2 if operator.step is None else abs(operator.step), 0.5)
    first, last = (min(max(operator.wavelengths[end], 400), 700) for end in (0, -1))
    return [math.log(operator.bands / 28), math.log(step / 2), (first - 450) / 100, (last - 650) / 100]


class BasisUnfolding(ck.Unfolding):
    """Unfolding over a `Basis`. Its denoiser works at half size, on features that pass between stages."""

    any_bands = True
    suits_bf16 = True
    bytes_per_voxel = 64
    rank: int

    def coefficients(self, y: Tensor, operator: ck.Operator, basis: Basis) -> Iterator[Tensor]:
        """The coefficient images after each stage."""
        raise NotImplementedError

    def forward(self, y: Tensor, operator: ck.Operator) -> Tensor:
        basis = Basis(self.rank, operator.bands, y)
        return basis.cube(deque(self.coefficients(y, operator, basis), maxlen=1)[0])

    def iterates(self, y: Tensor, operator: ck.Operator) -> Iterator[Tensor]:
        basis = Basis(self.rank, operator.bands, y)
        return map(basis.cube, self.coefficients(y, operator, basis))

    def add_camera_layers(self, width: int) -> None:
        self.of_mask, self.of_camera = Fold(1, width), nn.Linear(4, width, bias=False)
        self.of_camera.weight.data *= 0.1

    def camera_features(self, operator: ck.Operator) -> Tensor:
        described = self.of_camera(operator.mask.new_tensor(geometry(operator)))[:, None, None]
        mask = pad_to_multiple(operator.masks.mean(1, keepdim=True) - 0.5, 2)
        return self.of_mask(mask).to(described) + described
