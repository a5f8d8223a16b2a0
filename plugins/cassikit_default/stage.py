"""The learned part of a stage, from one update's result to the next one's prior."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import cassikit as ck
from cassikit.layers import Unfold, convolve
from cassikit_default.kalman import Prior, blocks
from cassikit_default.views import View

#: The denoiser is shown no larger coefficient, step or score. An outlier would grow from stage to stage.
COEFFICIENT, STEP, SCORE = 5, 1, 0.3


class Stage(nn.Module):
    """The weights that some stages share: a denoiser, and the maps into and out of its features."""

    compiles_alone = True

    def __init__(self, denoiser: ck.Denoiser, rank: int, width: int) -> None:
        super().__init__()
        self.denoiser, self.prior = denoiser, Prior(rank)
        self.read = nn.Conv2d(12 * rank, width, 1, bias=False)
        self.write, self.spreads = Unfold(width, rank), Unfold(width, 4)
        self.keep = nn.Parameter(torch.full((width, 1, 1), 0.6))
        for layer in (self.write, self.spreads):
            layer.weight.data *= 0.1

    def forward(
        self, coefficients: Tensor, step: Tensor, score: Tensor, spread: Tensor, ranges: Tensor,
        gains: Tensor, bias: Tensor, mask: Tensor, features: Tensor | None, memory: Any, view: View,
    ) -> tuple[Tensor, tuple[Tensor, ...], Tensor, Tensor, Any]:  # fmt: skip
        """The denoised coefficients, their prior, a side camera's noise map, the features and the memory.

        Args:
            spread: the last prior's, for each pixel. `ranges` is the basis's, for each coefficient.
            gains: for each channel that is read.
            mask: the mask's features. `bias` tells of the camera and the stage.
        """
        shape = coefficients.shape[2], coefficients.shape[3]
        # `hardtanh` is `clamp`, with a backward pass that takes a fraction of the time.
        step = F.hardtanh(step.to(mask), -STEP, STEP)
        score = F.hardtanh((score * spread).to(mask), -SCORE, SCORE)
        seen = F.hardtanh(coefficients.to(mask), -COEFFICIENT, COEFFICIENT)
        shown = blocks(view(seen), view(step), view(score), like=mask)
        fresh = convolve(shown, self.read.weight * gains, bias, add=mask)
        features = fresh if features is None else torch.addcmul(fresh, features, self.keep.to(fresh))
        denoised, memory = self.denoiser(features, None, memory)
        coefficients = coefficients + view.back(self.write(denoised), shape)
        maps = view.back(self.spreads(denoised), shape).to(coefficients).contiguous()
        return (
            coefficients,
            self.prior(maps[:, :3], coefficients, ranges),
            maps[:, 3:].clone(),
            denoised,
            memory,
        )
