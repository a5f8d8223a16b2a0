"""Self-attention within groups of pixels, such as windows or hash buckets."""

import torch
from einops import rearrange
from torch import Tensor

from cassikit import kernels


def window_pixels(image: Tensor, side: int, shift: int = 0) -> Tensor:
    """The pixels of each square window, `(N, windows, side²)`, numbered through `(N, H, W)`.

    The windows start `shift` pixels down and right, and wrap round.
    """
    batch, _, height, width = image.shape
    pixels = torch.arange(batch * height * width, device=image.device).view(batch, height, width)
    return rearrange(pixels.roll((-shift, -shift), (1, 2)), "n (h y) (w x) -> n (h w) (y x)", y=side, x=side)


def grouped_attention(
    queries: Tensor, keys: Tensor, values: Tensor, groups: Tensor, bias: Tensor | None = None
) -> Tensor:
    """`softmax(q kᵀ + bias) v`, where a token attends to those in its own group alone.

    Args:
        queries: `(tokens, heads, size)`.
        keys: the same, or with one head for all.
        values: the same, or with one head for all.
        groups: `(rounds, heads or 1, count, length)`. Each round and head lists every token once. A
            token's softmax runs over its groups of all the rounds together.
        bias: `(heads, length, length)`.
    """
    return _attend(queries, keys, values, groups, bias)


@kernels.accelerated("cassikit.kernels.attention:GroupedAttention")
def _attend(queries: Tensor, keys: Tensor, values: Tensor, groups: Tensor, bias: Tensor | None) -> Tensor:
    heads = torch.arange(queries.shape[1], device=queries.device)[:, None, None]
    q, k, v = (part[groups, heads % part.shape[1]] for part in (queries, keys, values))
    scores = q @ k.mT if bias is None else q @ k.mT + bias[:, None]
    mixed = (scores.softmax(-1) @ v).flatten(2, 3)
    places = groups.flatten(2).argsort().expand(mixed.shape[:3])
    mixed = mixed.gather(2, places[..., None].expand_as(mixed))
    if len(groups) > 1:
        mixed = mixed * scores.logsumexp(-1).flatten(2).gather(2, places).softmax(0)[..., None]
    return mixed.sum(0).transpose(0, 1)
