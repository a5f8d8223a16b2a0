"""The U-net and the feed-forward layer that the field's transformers share, after MST (Cai et al., 2022)."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cassikit import kernels
from cassikit.layers.dense import Conv, ConvUp, affine
from cassikit.layers.fused import separable


class ChannelNorm(nn.LayerNorm):
    """Layer norm over the channels of `(N, C, H, W)`."""

    def forward(self, image: Tensor) -> Tensor:
        return super().forward(image.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)

    def fold(self, matrix: Tensor) -> tuple[Tensor, Tensor]:
        """The matrix and bias that, after `std_norm`, give this norm and then `matrix`."""
        scaled = matrix * self.weight
        return scaled - scaled.mean(1, keepdim=True), (matrix * self.bias).sum(1)

    def project(self, image: Tensor, matrix: Tensor) -> Tensor:
        """This norm and then a 1×1, in one pass."""
        return affine(image, *self.fold(matrix), norm=True)


class FeedForward(nn.Module):
    """`x + 1×1(GELU(depthwise 3×3(GELU(1×1(norm(x))))))`. The norm is over channels, or over each image."""

    def __init__(self, channels: int, hidden: int, instance_norm: bool = False) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(channels, channels) if instance_norm else ChannelNorm(channels)
        self.expand = Conv(channels, hidden, 1, bias=False)
        self.depthwise = Conv(hidden, hidden, bias=False, groups=hidden)
        self.project = Conv(hidden, channels, 1, bias=False)

    def forward(self, image: Tensor) -> Tensor:
        taps, project = self.depthwise.weight, F.pad(self.project.matrix, (0, 1))
        if isinstance(self.norm, ChannelNorm):
            expand = torch.column_stack(self.norm.fold(self.expand.matrix))
            return _feed_forward(image, expand, taps, project, image, True)
        return _feed_forward(self.norm(image), F.pad(self.expand.matrix, (0, 1)), taps, project, image, False)


@kernels.accelerated("cassikit.kernels.inverted_residual:InvertedResidual")
def _feed_forward(
    image: Tensor, expand: Tensor, taps: Tensor, project: Tensor, add: Tensor, norm: bool
) -> Tensor:
    """Each matrix has its bias as a last column. That of `project` is 0."""
    weights: dict[str, Any] = {"expand": expand[:, :-1], "bias": expand[:, -1], "project": project[:, :-1]}
    return separable(image, taps, norm=norm, before=len(taps), after=len(taps), add=add, **weights)


class Hourglass(nn.Module):
    """Levels of blocks, joined by 4×4 convolutions down and 2×2 up. Each level doubles the width.

    Args:
        depths: the number of blocks at each level, the finest first.
        block: makes a block from `(level, position in its run)`.
        fuse: whether a skip is concatenated and mixed by a 1×1, or else added.
    """

    def __init__(
        self, width: int, depths: Sequence[int], block: Callable[[int, int], nn.Module], fuse: bool = True
    ) -> None:
        super().__init__()

        def run(level: int) -> nn.ModuleList:
            return nn.ModuleList(block(level, position) for position in range(depths[level]))

        levels = range(len(depths) - 1)
        widths = [width << level for level in levels]
        self.encoder = nn.ModuleList(map(run, levels))
        self.down = nn.ModuleList(Conv(c, 2 * c, 4, stride=2, bias=False) for c in widths)
        self.middle = run(len(levels))
        self.up = nn.ModuleList(ConvUp(2 * c, c) for c in reversed(widths))
        self.fuse = nn.ModuleList(Conv(2 * c, c, 1, bias=False) for c in reversed(widths) if fuse)
        self.decoder = nn.ModuleList(map(run, reversed(levels)))

    def forward(self, features: Tensor, guides: Sequence[tuple[Tensor, ...]] = ()) -> Tensor:
        """`guides` holds the further arguments of each level's blocks."""

        def through(blocks: nn.Module, features: Tensor, level: int) -> Tensor:
            for block in blocks.children():
                features = block(features, *(guides[level] if guides else ()))
            return features

        skips: list[Tensor] = []
        for blocks, down in zip(self.encoder, self.down, strict=True):
            skips.append(through(blocks, features, len(skips)))
            features = down(skips[-1])
        features = through(self.middle, features, len(skips))
        for index, (up, blocks) in enumerate(zip(self.up, self.decoder, strict=True)):
            if self.fuse:
                features = _fused(up, self.fuse[index], features, skips.pop())
            else:
                features = up(features, skips.pop())
            features = through(blocks, features, len(skips))
        return features


def _fused(up: Any, fuse: Any, coarse: Tensor, skip: Tensor) -> Tensor:
    """`fuse(cat([up(coarse), skip]))`, with the first half of `fuse` folded into `up`."""
    from_coarse, from_skip = fuse.matrix.chunk(2, 1)
    matrix = (from_coarse @ up.weight.permute(2, 3, 1, 0)).flatten(0, 2)
    return affine(coarse, matrix, from_coarse @ up.bias, add=affine(skip, from_skip), factor=2)
