"""Sensor noise."""

import math
from dataclasses import dataclass
from typing import Literal, Self

import torch
from torch import Tensor

from cassikit.errors import CassiError

QUANTUM_EFFICIENCY = 0.4


@dataclass(frozen=True)
class Noise:
    """`gaussian`, whose amount is σ in the frame's units, or `shot`, whose amount is a bit depth.

    Shot noise exposes each frame so that its peak fills the `2^bits` levels, and detects each
    level's photons with a quantum efficiency of 0.4, as a binomial draw.
    """

    kind: Literal["gaussian", "shot"]
    amount: float

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `gaussian:SIGMA` or `shot:BITS`."""
        kind, _, number = text.partition(":")
        try:
            amount = float(number)
        except ValueError:
            amount = math.nan
        if kind == "gaussian" and 0 <= amount < math.inf:
            return cls("gaussian", amount)
        if kind == "shot" and 1 <= amount <= 22:
            return cls("shot", amount)
        raise CassiError(
            f"--noise {text!r} is not understood. Give gaussian:SIGMA with SIGMA 0 or more, "
            "or shot:BITS with BITS from 1 to 22."
        )

    def __str__(self) -> str:
        return f"{self.kind}:{self.amount:g}"

    def __call__(self, frames: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Noisy copies of `(N, H, W)` frames, in the same units. The generator is on their device."""
        if self.kind == "gaussian":
            return frames + torch.empty_like(frames).normal_(0, self.amount, generator=generator)
        peak = frames.amax((-2, -1), keepdim=True).clamp_min(torch.finfo(frames.dtype).tiny)
        photons_at_peak = 2**self.amount / QUANTUM_EFFICIENCY
        photons = (frames.clamp_min(0) / peak * photons_at_peak).round()
        counts = torch.binomial(photons, torch.full_like(photons, QUANTUM_EFFICIENCY), generator=generator)
        return counts / 2**self.amount * peak
