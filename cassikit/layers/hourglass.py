"""The U-net and the feed-forward layer that the field's transformers share, after MST (Cai et al., 2022)."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cassikit.layers.dense import Conv, ConvUp


class ChannelNorm(nn.LayerNorm):
    """Layer norm over the channels of `(N, C, H, W)`."""

    def forward(self, image: Tensor) -> Tensor:
        return super().forward(image.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class FeedForward(nn.Module):
    """`x + 1×1(GELU(depthwise 3×3(GELU(1×1(norm(x))))))`. The norm is over channels, or over each image."""

    def __init__(self, channels: int, hidden: int, instance_norm: bool = False) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(channels, channels) if instance_norm else ChannelNorm(channels)
        self.expand = Conv(channels, hidden, 1, bias=False)
        self.depthwise = Conv(hidden, hidden, bias=False, groups=hidden)
        self.project = Conv(hidden, channels, 1, bias=False)

    def forward(self, image: Tensor) -> Tensor:
        return self.project(F.gelu(self.depthwise(F.gelu(self.expand(self.norm(image))))), image)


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
            features, skip = up(features), skips.pop()
            features = self.fuse[index](torch.cat([features, skip], 1)) if self.fuse else features + skip
            features = through(blocks, features, len(skips))
        return features


#: `Renamer` rules from the names that MST's descendants give these layers, for an hourglass called `body`.
HOURGLASS_RULES = (
    (r"encoder_layers\.(\d)\.0\.blocks", r"body.encoder.\1"),
    (r"encoder_layers\.(\d)\.1", r"body.down.\1"),
    (r"bottleneck\.blocks", "body.middle"),
    (r"decoder_layers\.(\d)\.\d\.blocks", r"body.decoder.\1"),
    (r"decoder_layers\.(\d)\.0", r"body.up.\1"),
    (r"decoder_layers\.(\d)\.1", r"body.fuse.\1"),
    (r"fn\.net\.0", "expand"),
    (r"fn\.net\.2", "depthwise"),
    (r"fn\.net\.4", "project"),
)
