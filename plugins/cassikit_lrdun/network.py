"""LRDUN: Huang, Guo and He, "LRDUN: A Low-Rank Deep Unfolding Network for Efficient Spectral Compressive
Imaging", CVPR 2026, arXiv 2511.18513.

The cube is `Eᵀ A`: a few orthonormal spectra E, and one abundance image each. A stage takes a gradient step
and a learned proximal step on E, and then on A. Further channels of both carry features between stages.
"""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

import cassikit as ck
from cassikit.layers import (
    ChannelNorm,
    Conv,
    FeedForward,
    Hourglass,
    affine,
    full_precision,
    pad_to_multiple,
    rescaled,
    shifted_back,
    small_init,
)


class Modulation(nn.Module):
    """Convolutional attention: values gated by an 11×11 depthwise convolution, with a residual."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = ChannelNorm(channels)
        self.gate = Conv(channels, channels, 1, bias=False)
        self.depthwise = Conv(channels, channels, 11, bias=False, groups=channels)
        self.value = Conv(channels, channels, 1, bias=False)
        self.project = Conv(channels, channels, 1)
        small_init(self.gate, self.depthwise, self.value, self.project)

    def forward(self, image: Tensor) -> Tensor:
        assert self.project.bias is not None
        expand = torch.column_stack(self.norm.fold(torch.cat([self.gate.matrix, self.value.matrix])))
        project = torch.column_stack([self.project.matrix, self.project.bias])
        return _modulate(image, expand, self.depthwise.weight, project, image, True)


@ck.kernels.accelerated("cassikit_lrdun.modulation_kernel:Modulation")
def _modulate(
    image: Tensor, expand: Tensor, taps: Tensor, project: Tensor, add: Tensor, norm: bool
) -> Tensor:
    """Each matrix has its bias as a last column."""
    gate, value = (affine(image, half[:, :-1], half[:, -1], norm=norm) for half in expand.chunk(2))
    gate = F.conv2d(gate, taps, padding=taps.shape[3] // 2, groups=len(taps))
    return F.conv2d(gate * value, project[:, :-1, None, None], project[:, -1]) + add


class SpatialPrior(nn.Module):
    """The proximal step on the abundances: a U-net of modulation and feed-forward layers."""

    def __init__(self, width: int) -> None:
        super().__init__()

        def layer(level: int, position: int) -> nn.Module:
            channels = width << level
            if position % 2:
                return FeedForward(channels, int(2.66 * channels), instance_norm=True)
            return Modulation(channels)

        self.embed = Conv(width, width, bias=False)
        self.body = Hourglass(width, (4, 4, 4), layer)
        self.out = Conv(width, width, bias=False)

    def forward(self, images: Tensor) -> Tensor:
        padded = pad_to_multiple(images, 4)
        return self.out(self.body(self.embed(padded)), padded)[..., : images.shape[2], : images.shape[3]]


def spectral_prior(bands: int, width: int) -> nn.Module:
    """The residual of the proximal step on the spectra, `(N, width, B)`."""
    return nn.Sequential(
        nn.LayerNorm(bands),
        nn.Conv1d(width, 2 * width, 3, padding=1, bias=False),
        nn.GELU(),
        nn.Conv1d(2 * width, 2 * width, 5, padding=2, groups=2 * width, bias=False),
        nn.GELU(),
        nn.Conv1d(2 * width, width, 3, padding=1, bias=False),
    )


def orthonormal(spectra: Tensor) -> Tensor:
    """Orthonormalise the rows of `(N, K, B)` in order. Rows past the B-th have no room, and become 0."""
    count, bands = spectra.shape[1:]
    columns = spectra[:, :bands].mT.to(torch.promote_types(spectra.dtype, torch.float32))
    rows = (householder(columns) if torch.compiler.is_exporting() else torch.linalg.qr(columns).Q).mT
    return F.pad(rows, (0, 0, 0, count - rows.shape[1]))


def householder(columns: Tensor) -> Tensor:
    """The Q of `torch.linalg.qr`, with the same signs, in operations that ONNX has."""
    length, count = columns.shape[1:]
    unit = torch.eye(length, dtype=columns.dtype, device=columns.device)
    # The identity rides along, and ends as Qᵀ.
    both = torch.cat([columns, unit.expand(len(columns), -1, -1)], 2)
    for index in range(min(count, length - 1)):
        tail = both[:, :, index] * unit[index:].sum(0)
        lead = torch.where(tail[:, index, None] < 0, -1, 1) * tail.norm(dim=1, keepdim=True)
        normal = F.normalize(tail + lead * unit[index], dim=1)[..., None]
        both = both - 2 * normal * (normal.mT @ both)
    return both[:, :count, count:].mT


class LRDUN(ck.Unfolding):
    """Unfolding that refits a few spectra and their images in every stage.

    Args:
        rank: the number of spectra that make the cube.
        width: that number, and the channels that carry features.
        rescale: give the cube the brightness that best explains the frame. The authors' weights for real
            captures need it, as they return cubes in units of their own.
    """

    default_stages = 3

    def __init__(
        self,
        bands: int,
        stages: int,
        *,
        rank: PositiveInt = 11,
        width: PositiveInt = 16,
        rescale: bool = False,
    ) -> None:
        super().__init__()
        if rank > width:
            raise ck.CassiError(f"lrdun: rank {rank} is more than width {width}. Raise the width.")
        self.rank, self.rescale = rank, rescale
        self.start = Conv(bands + 1, bands, 1)
        self.first_spectra = nn.Sequential(
            nn.Linear(bands, bands), nn.GELU(), nn.Linear(bands, width * bands)
        )
        self.first_images = nn.Sequential(Conv(bands, bands, groups=bands), nn.GELU(), Conv(bands, width, 1))
        self.spectral_steps = nn.Parameter(torch.full((stages,), 1e-4))
        self.spatial_steps = nn.Parameter(torch.full((stages,), 1e-4))
        self.spectral_priors = nn.ModuleList(spectral_prior(bands, width) for _ in range(stages))
        self.spatial_priors = nn.ModuleList(SpatialPrior(width) for _ in range(stages))

    def iterates(self, y: Tensor, operator: ck.Operator) -> Iterator[Tensor]:
        mask = operator.masks.mean(1, keepdim=True).expand(len(y), -1, -1, -1)
        start = self.start(torch.cat([shifted_back(y, operator), mask], 1))
        spectra = orthonormal(self.first_spectra(start.mean((2, 3))).unflatten(1, (-1, operator.bands)))
        images = self.first_images(start).to(y.dtype)
        in_cube = (torch.arange(images.shape[1], device=y.device) < self.rank).to(y.dtype)[:, None]

        def exact(left: Tensor, right: Tensor) -> Tensor:
            with full_precision(y):
                return left @ right

        def cube() -> Tensor:
            return exact((spectra * in_cube).mT, images.flatten(2)).unflatten(2, operator.scene_shape)

        def gradient(estimate: Tensor) -> Tensor:
            return operator.adjoint(operator(estimate) - y).flatten(2)

        estimate = cube()
        for stage, spatial_prior in enumerate(self.spatial_priors):
            slope = exact(gradient(estimate), images.flatten(2).mT).mT
            spectra = spectra - self.spectral_steps[stage] * in_cube * slope
            spectra = spectra + self.spectral_priors[stage](spectra)
            spectra = torch.cat([orthonormal(spectra[:, : self.rank]), spectra[:, self.rank :]], 1)
            step = exact(gradient(cube()).mT, (self.spatial_steps[stage] * in_cube * spectra).mT)
            images = spatial_prior(images - step.mT.unflatten(2, operator.scene_shape))
            estimate = cube()
            yield rescaled(estimate, y, operator) if self.rescale else estimate
