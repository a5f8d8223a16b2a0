"""A smooth basis for spectra."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor


def band_cosines(bands: int, rank: int, device: torch.device | None = None) -> Tensor:
    """The first `rank` cosines of the DCT-II as `(bands, rank)`, with peak 1. Those past `bands` are 0."""
    order = torch.arange(rank, dtype=torch.float32, device=device)
    position = (torch.arange(bands, dtype=torch.float32, device=device)[:, None] + 0.5) / bands
    return torch.cos(math.pi * position * order) * (order < bands)


def constants(values: Sequence[float], like: Tensor) -> Tensor:
    """`like.new_tensor(values)`. A GPU writes them itself, as a copy would wait and could not be replayed."""
    return (
        torch.stack([like.new_full((), value) for value in values])
        if like.is_cuda
        else like.new_tensor(values)
    )
