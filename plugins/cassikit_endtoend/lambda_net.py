"""λ-Net: Miao, Yuan, Pu and Athitsos, "λ-Net: Reconstruct Hyperspectral Images from a Snapshot
Measurement", ICCV 2019. This is the MST collection's form, the reconstruction stage without its adversary.
"""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import cassikit as ck
from cassikit.layers import Conv, ConvUp, conv_chain, grouped_attention, pad_to_multiple

WIDTHS = (32, 64, 128, 256, 512, 1024)
ATTENTION_LEVEL = 2


class GlobalAttention(nn.Module):
    """Every pixel attends to every other."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.to_q = Conv(channels, channels // 8, 1, bias=False)
        self.to_k = Conv(channels, channels // 8, 1, bias=False)
        self.to_v = Conv(channels, channels, 1, bias=False)
        self.gamma = nn.Parameter(torch.ones(1))

    def forward(self, image: Tensor) -> Tensor:
        q, k, v = (layer(image).permute(0, 2, 3, 1) for layer in (self.to_q, self.to_k, self.to_v))
        pixels = torch.arange(v.shape[:3].numel(), device=image.device).view(1, 1, len(image), -1)
        queries, keys, values = (part.flatten(0, 2)[:, None] for part in (q * q.shape[3] ** -0.5, k, v))
        mixed = grouped_attention(queries, keys, values, pixels)
        return image + self.gamma * mixed.reshape(v.shape).permute(0, 3, 1, 2)


class LambdaNet(ck.Reconstructor):
    """A six-level U-net on the frame's grid, with self-attention, and a head that adds channels twice."""

    def __init__(self, bands: int) -> None:
        super().__init__()

        def block(channels: int, width: int) -> nn.Module:
            return conv_chain(channels, *[width] * (3 if width < 512 else 2), last_slope=1)

        self.conv_in = Conv(bands + 1, bands)
        self.encoder = nn.ModuleList(block(*pair) for pair in pairwise((bands, *WIDTHS)))
        self.up = nn.ModuleList(ConvUp(2 * width, width) for width in WIDTHS[:-1])
        self.decoder = nn.ModuleList(block(2 * width, width) for width in WIDTHS[:-1])
        self.attention = GlobalAttention(WIDTHS[ATTENTION_LEVEL])
        self.grow = nn.ModuleList(Conv(WIDTHS[0], extra, slope=0) for extra in (6, 12))
        self.merge = nn.ModuleList(Conv(WIDTHS[0] + extra, WIDTHS[0]) for extra in (6, 12))
        self.out = Conv(WIDTHS[0], bands, 1)

    def forward(self, y: Tensor, operator: ck.Operator) -> Tensor:
        masks = operator.frame_masks().expand(len(y), -1, -1, -1)
        start = self.conv_in(torch.cat([y[:, None] * (2 / operator.bands), masks], 1))
        start = pad_to_multiple(start, 2 ** len(self.up))
        skips = [self.encoder[0](start)]
        for block in self.encoder[1:]:
            skips.append(block(F.max_pool2d(skips[-1], 2)))
        features = skips.pop()
        for level in reversed(range(len(skips))):
            features = self.decoder[level](torch.cat([self.up[level](features), skips.pop()], 1))
            if level == ATTENTION_LEVEL:
                features = self.attention(features)
        for grow, merge in zip(self.grow, self.merge, strict=True):
            features = merge(torch.cat([features, grow(features)], 1))
        planes = self.out(features, start)[..., : y.shape[1], : y.shape[2]]
        return operator.align(planes)


IMPORTER = ck.Renamer(
    *((rf"\.[td]_conv\.{2 * index}", f".{index}") for index in range(3)),
    *((rf"^conv_down{level + 1}", f"encoder.{level}") for level in range(6)),
    *((rf"^upsample{level + 1}", f"up.{level}") for level in range(5)),
    *((rf"^conv_up{level + 1}", f"decoder.{level}") for level in range(5)),
    *(
        (rf"^conv_last{i + 1}", name)
        for i, name in enumerate(("grow.0", "merge.0", "grow.1", "merge.1", "out"))
    ),
)
