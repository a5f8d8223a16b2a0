"""Unfolding in which the denoiser says how far to trust its own estimate."""

from collections.abc import Iterator
from typing import Annotated

import torch
import torch.nn.functional as F
from einops import rearrange
from pydantic import Field
from torch import Tensor, nn

import cassikit as ck
from cassikit.layers import KalmanUpdate, Unfold, pad_to_multiple
from cassikit_default.basis import Basis, BasisUnfolding


class Prior(nn.Module):
    """Turns three maps into the prior of a `KalmanUpdate`.

    They are the logarithms of three spreads: of any smooth spectrum, of the pixel's own spectrum, which
    changes its brightness alone, and of noise. Constant factors set how fast each parameter learns.
    """

    def __init__(self, rank: int) -> None:
        super().__init__()
        self.offsets = nn.Parameter(torch.zeros(3, 1, 1))
        self.spectrum = nn.Parameter(torch.zeros(rank))

    def forward(self, maps: Tensor, coefficients: Tensor, spread: Tensor) -> tuple[Tensor, ...]:
        """The first spread, then the direction, the variances and the spectrum."""
        smooth, own, noise = torch.exp(3 * torch.tanh((4 * maps + 2 * self.offsets) / 3)).chunk(3, 1)
        size = coefficients.detach().square().sum(1, keepdim=True) + 0.01
        white = 0.003 * (3 * noise.square() + smooth.square() + own.square())
        variances = torch.stack([smooth.square()[:, 0], white[:, 0]], 3).permute(0, 3, 1, 2)
        spectrum = torch.exp(4 * self.spectrum) * spread.sqrt()
        return smooth, coefficients * (2 * own * size.rsqrt()), variances, spectrum


class Kalman(BasisUnfolding):
    """Each stage denoises the coefficient images, then solves exactly for the frame under a learned prior.

    One denoiser serves all stages. It works at half size, on features that last from stage to stage, and is
    shown the coefficients and the last update's step and score.

    Args:
        rank: the number of cosines.
        width: the channels that the denoiser sees.
    """

    shares_stages = gaussian_start = True
    default_stages = 12

    def __init__(
        self,
        make_denoiser: ck.MakeDenoiser,
        bands: int,
        stages: int,
        *,
        rank: Annotated[int, Field(ge=1, le=256)] = 12,
        width: Annotated[int, Field(ge=1, le=1024)] = 64,
    ) -> None:
        super().__init__()
        self.rank = rank
        self.denoiser = make_denoiser(width)
        self.read = nn.Conv2d(12 * rank, width, 1, bias=False)
        # `doubt` gives the logarithms of the prior's spreads. Stored weights fix these names.
        self.write, self.doubt = Unfold(width, rank), Unfold(width, 3)
        self.first_trust, self.trust = Prior(rank), Prior(rank)
        self.add_camera_layers(width)
        self.of_stage = nn.ParameterList(torch.zeros(width) for _ in range(stages))
        self.keep = nn.Parameter(torch.full((width, 1, 1), 0.6))
        self.momentum = nn.Parameter(torch.tensor(0.1))
        for layer in (self.write, self.doubt):
            layer.weight.data *= 0.1

    def coefficients(self, y: Tensor, operator: ck.Operator, basis: Basis) -> Iterator[Tensor]:
        (height, width), update = operator.scene_shape, KalmanUpdate(y, operator, basis.matrix)
        camera = self.camera_features(operator)
        # The coefficients, the step and the score are each brought to a like range.
        gains = torch.stack([torch.full_like(basis.spread, 2), (32 / basis.spread).sqrt(), 8 / basis.spread])
        reading = self.read.weight * gains.repeat(1, 4).view(-1, 1, 1)

        coefficients = basis.grey(y, operator)
        spread, *prior = self.first_trust(torch.zeros_like(coefficients[:, :1]), coefficients, basis.spread)
        step, score = update(coefficients, *prior)
        coefficients, features, state = coefficients + step, None, None
        for bias in self.of_stage:
            shown = blocks(coefficients, step, score * spread, like=camera)
            fresh = F.conv2d(shown, reading, bias) + camera
            features = fresh if features is None else torch.addcmul(fresh, features, self.keep.to(fresh))
            features, state = self.denoiser(features, None, state)
            coefficients = coefficients + self.write(features)[..., :height, :width]
            maps = self.doubt(features)[..., :height, :width].to(y).contiguous()
            spread, *prior = self.trust(maps, coefficients, basis.spread)
            change, score = update(coefficients, *prior)
            step = torch.addcmul(change, step, self.momentum, value=4)
            coefficients = coefficients + step
            yield coefficients


def blocks(*images: Tensor, like: Tensor) -> Tensor:
    """The 2×2 blocks of all the images, as the channels of one image of half the size."""
    padded = (pad_to_multiple(image.to(like), 2) for image in images)
    rows = [rearrange(image, "n c (h y) (w x) -> n h y w (x c)", y=2, x=2).unbind(2) for image in padded]
    return torch.cat([row for pair in rows for row in pair], 3).permute(0, 3, 1, 2)
