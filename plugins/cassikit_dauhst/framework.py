"""DAUHST's degradation-aware unfolding framework.

Cai, Lin, Wang, Yuan, Ding, Zhang, Timofte and Van Gool, "Degradation-Aware Unfolding Half-Shuffle Transformer
for Spectral Compressive Imaging", NeurIPS 2022, arXiv 2205.10102.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

import cassikit as ck
from cassikit.layers import Conv, cropped, shifted_back

WIDTH = 64


class DegradationAware(ck.Unfolding):
    """HQS on the frame's canvas. A small network gives each stage's μ and noise level."""

    def __init__(self, make_denoiser: ck.MakeDenoiser, bands: int, stages: int) -> None:
        super().__init__()
        self.start = Conv(2 * bands, bands, 1)
        self.features = nn.Sequential(Conv(bands, WIDTH, 1, slope=0), Conv(WIDTH, WIDTH, stride=2))
        self.estimate = nn.Sequential(
            nn.Linear(WIDTH, WIDTH),
            nn.ReLU(),
            nn.Linear(WIDTH, WIDTH),
            nn.ReLU(),
            nn.Linear(WIDTH, 2 * stages),
            nn.Softplus(),
        )
        self.denoisers = nn.ModuleList(make_denoiser(bands, stage) for stage in range(stages))

    def iterates(self, y: Tensor, operator: ck.Operator) -> Iterator[Tensor]:
        planes = operator.disperse(shifted_back(y, operator))
        planes = self.start(torch.cat([planes, operator.frame_masks().expand_as(planes)], 1))
        estimates = self.estimate(self.features(planes).mean((2, 3))).to(y.dtype) + 1e-6
        mus, sigmas = estimates.T[..., None, None].chunk(2)
        wide = operator.widened()
        cube, state = wide.align(planes.to(y.dtype)), None
        for denoiser, mu, sigma in zip(self.denoisers, mus, sigmas, strict=True):
            cube = cube + wide.adjoint(wide.solve(y - wide(cube), mu))
            cube, state = denoiser(cube, sigma[:, None], state)
            yield cropped(cube, operator)
