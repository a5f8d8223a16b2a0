"""`A K Aᵀ` along the rows of a single disperser's frame, for a prior K that couples each pixel's bands."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from cassikit.operators.solvers import true_fp32


@true_fp32()
def row_solver(
    masks: Tensor, direction: Tensor, variance: Tensor, diagonal: Tensor, spread: Tensor, spectrum: Tensor,
    stride: int,
) -> Callable[[Tensor], Tensor]:  # fmt: skip
    """A solver of `(A K Aᵀ + diag(diagonal)) z = y`, where `K = d dᵀ + v · diag(spectrum)` at each pixel.

    A pixel reaches only the next `len(spread)` strides, so in blocks of that size the matrix is tridiagonal.
    If the frame is as wide as the scene, the dispersion wraps, and a row is one block.

    Args:
        masks: `(N, 1 or B, H, W)`.
        direction: d, `(N, rank, H, W)`.
        variance: v, `(N, H, W)`.
        diagonal: `(N, H, W')`, above 0.
        spread: `(span, 1 or B, rank)`, what each coefficient sends so many strides through each mask.
    """
    width, length = variance.shape[-1], diagonal.shape[-1]
    wraps = length == width and len(spread) > 1
    block = width // stride if wraps else len(spread)
    count = -(-width // (stride * block))
    size, blocks = (block, 1) if wraps else (2 * block, count + 1)

    def split(images: Tensor, count: int, fill: float = 0) -> Tensor:
        """Columns that are a stride apart form a system of their own."""
        padded = F.pad(images, (0, count * block * stride - images.shape[-1]), value=fill)
        return rearrange(padded, "... (c p s) -> c ... s p", c=count, s=stride)

    positions = torch.arange(size, device=spread.device)
    folded = F.pad(spread, (0, 0, 0, 0, 0, -len(spread) % size)).unflatten(0, (-1, size)).sum(0)
    moved = folded[(positions - positions[:block, None]) % size]
    planes = split(masks, count), split(direction, count), split(variance, count)
    if masks.shape[1] == 1:
        grams = _one_mask_grams(*planes, moved[:, :, 0], spectrum)
    elif direction.requires_grad:  # Each coefficient's traces would be kept for the backward pass.
        grams = checkpoint(_grams, *planes, moved, spectrum, use_reentrant=False, preserve_rng_state=False)
    else:
        grams = _grams(*planes, moved, spectrum)
    pivots = torch.diag_embed(split(diagonal, blocks, 1)).unbind()

    inverses, uppers, carried = [], [], torch.zeros_like(pivots[0])
    for pivot, gram in zip(pivots, grams.unbind(), strict=False):
        inverses.append(_inverse(pivot + gram[..., :block, :block] + carried))
        if not wraps:
            uppers.append(inverses[-1] @ gram[..., :block, block:])
            carried = gram[..., block:, block:] - gram[..., block:, :block] @ uppers[-1]
    if not wraps:
        inverses.append(_inverse(pivots[-1] + carried))

    @true_fp32()
    def solve(frame: Tensor) -> Tensor:
        parts = list(split(frame, blocks)[..., None].unbind())
        for index, upper in enumerate(uppers):
            parts[index + 1] = parts[index + 1] - upper.mT @ parts[index]
        solution = [inverses[-1] @ parts[-1]]
        for index in reversed(range(len(uppers))):
            solution.insert(0, inverses[index] @ parts[index] - uppers[index] @ solution[0])
        return rearrange(torch.stack(solution), "c n h s p 1 -> n h (c p s)")[..., :length]

    return solve


@true_fp32()
def _grams(masks: Tensor, direction: Tensor, variance: Tensor, moved: Tensor, spectrum: Tensor) -> Tensor:
    """Each block's part of `A K Aᵀ`. `moved[p, a]` is what the block's pixel p sends to its column a."""
    traces = grams = masks.new_zeros(())
    for k, own in enumerate(direction.unbind(2)):
        sent = torch.einsum("cnbhsp,pab->cnhspa", masks, moved[..., k])
        traces = traces + own[..., None] * sent
        grams = grams + (sent * (variance * spectrum[k])[..., None]).mT @ sent
    return grams + traces.mT @ traces


def _one_mask_grams(
    mask: Tensor, direction: Tensor, variance: Tensor, moved: Tensor, spectrum: Tensor
) -> Tensor:
    """`_grams` in a fraction of the time, since one mask only scales each pixel's prior."""
    traces = torch.einsum("cnkhsp,pak->cnhspa", direction * mask, moved)
    smooth = (variance * mask[:, :, 0].square()) @ ((moved * spectrum) @ moved.mT).flatten(1)
    return traces.mT @ traces + smooth.unflatten(-1, (moved.shape[1], -1))


def _inverse(matrices: Tensor) -> Tensor:
    """Scaled to a unit diagonal first, since a dead pixel's entry is huge."""
    scale = matrices.diagonal(dim1=-2, dim2=-1).rsqrt()
    scale = scale[..., None] * scale[..., None, :]
    return torch.linalg.inv_ex(matrices * scale).inverse * scale
