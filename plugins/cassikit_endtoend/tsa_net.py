"""TSA-Net: Meng, Ma and Yuan, "End-to-End Low Cost Compressive Spectral Imaging with Spatial-Spectral
Self-Attention", ECCV 2020.

Its dense layers span whole rows, columns and planes of a 256×256 scene. At any other size, their inputs
are resized to that one's.
"""

from functools import partial

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

import cassikit as ck
from cassikit.layers import (
    Conv,
    ConvUp,
    conv_chain,
    cropped,
    pad_to_multiple,
    pointwise,
    shifted_back,
    unfold_blocks,
)

WIDTHS = (64, 128, 256, 512)
HEADS = 8
# The spectral features' unpadded convolutions need 13 pixels at a quarter of the size.
SMALLEST_SIDE = 64
NormedConv = partial(Conv, slope=0, batch_norm=True)


def _resized(image: Tensor, size: tuple[int, int]) -> Tensor:
    return image if image.shape[2:] == size else F.adaptive_avg_pool2d(image, size)


class Res2(nn.Module):
    """Res2Net's block, without its shortcut: four slices, each filtered with the one before added."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = NormedConv(channels, channels, 1, bias=False)
        self.slices = nn.ModuleList(NormedConv(channels // 4, channels // 4, bias=False) for _ in range(3))
        self.last = NormedConv(channels, channels, 1, slope=1, bias=False)

    def forward(self, image: Tensor) -> Tensor:
        parts = list(self.first(image).chunk(4, 1))
        for index, conv in enumerate(self.slices):
            parts[index] = conv(parts[index] + parts[index - 1] if index else parts[0])
        return self.last(torch.cat(parts, 1))


class RowFeatures(nn.Module):
    """One vector for each head and row, `(N, heads, H / 2^halvings, size)`."""

    def __init__(self, channels: int, side: int, size: int, halvings: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = (
            NormedConv(inputs, HEADS, (3, 5) if halve else (1, 5), stride=(1 + halve, 2))
            for inputs, halve in ((channels, halvings > 0), (HEADS, halvings > 1))
        )
        self.dense = nn.Linear(side // 4, size)

    def forward(self, image: Tensor) -> Tensor:
        rows = self.conv2(self.conv1(image))
        return self.dense(_resized(rows, (rows.shape[2], self.dense.in_features))).relu()


class BandFeatures(nn.Module):
    """One vector for each head and channel, `(N, heads, C, size)`."""

    def __init__(self, channels: int, side: int, size: int) -> None:
        super().__init__()
        self.side = side // 4 - 3
        self.conv1, self.conv2 = (NormedConv(channels, channels, 5, stride=2, padding=0) for _ in range(2))
        self.dense = nn.Linear(self.side**2, HEADS * size)

    def forward(self, image: Tensor) -> Tensor:
        planes = _resized(self.conv2(self.conv1(image)), (self.side, self.side))
        return rearrange(self.dense(planes.flatten(2)).relu(), "n c (head d) -> n head c d", head=HEADS)


class TripleAttention(nn.Module):
    """Attention along the rows, the columns and the channels in turn, at `1 / 2^halvings` of the size."""

    def __init__(
        self,
        channels: int,
        width: int,
        side: int,
        sizes: tuple[int, int],
        halvings: int,
        smooth: bool = False,
    ) -> None:
        super().__init__()
        self.smooth = smooth
        self.preproc = NormedConv(channels, width, 1, slope=1, bias=False)
        self.query_x, self.key_x, self.query_y, self.key_y = (
            RowFeatures(width, side, sizes[0], halvings) for _ in range(4)
        )
        self.query_lambda, self.key_lambda = (BandFeatures(width, side, sizes[1]) for _ in range(2))
        self.value = NormedConv(width, HEADS * width, 1, slope=1, bias=False)
        self.down_sample = nn.Sequential(
            *(NormedConv(width << index, 2 * width << index, stride=2) for index in range(halvings))
        )
        self.up_sample = ConvUp(width << halvings, width, 1 << halvings) if halvings else None
        self.aggregation = nn.Linear(HEADS * width, width)

    def forward(self, image: Tensor) -> Tensor:
        features = self.preproc(image)

        def attention(query: nn.Module, key: nn.Module, source: Tensor) -> Tensor:
            q, k = query(source), key(source)
            return (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1)

        rows = attention(self.query_x, self.key_x, features)
        columns = attention(
            self.query_y, self.key_y, features.mT.contiguous(memory_format=torch.channels_last)
        )
        bands = attention(self.query_lambda, self.key_lambda, features)
        if self.smooth:  # A raised cosine of the distance between two bands.
            index = torch.arange(bands.shape[-1], device=bands.device)
            angles = (index[:, None] - index) * (torch.pi / max(len(index) - 1, 1))
            bands = (bands + (1 + angles.cos()) / 2) / 1.1**0.5
        # The attention over channels, the enlargement and the aggregation are one matrix for each head.
        mix = self.aggregation.weight.unflatten(1, (HEADS, -1)).transpose(0, 1) @ bands
        out, factor = self.aggregation.bias.expand(len(image), -1), 1
        if self.up_sample is not None:
            out, factor = out + (mix @ self.up_sample.bias).sum(1), self.up_sample.stride[0]
            mix = torch.einsum("nhoc,icyx->nhyxoi", mix, self.up_sample.weight).flatten(2, 4)

        values = rearrange(self.value(features), "n (head c) h w -> (n head) h w c", head=HEADS)
        values = self.down_sample(values.permute(0, 3, 1, 2))
        values = rearrange(values, "(n head) c h w -> n head h w c", head=HEADS)
        values = (rows @ values.flatten(3)).view(values.shape)
        heads = (columns[:, :, None] @ values).permute(1, 0, 4, 2, 3)
        mixed = pointwise(heads[0], mix[:, 0])
        for head in range(1, HEADS):
            mixed = pointwise(heads[head], mix[:, head], mixed)
        return features + (unfold_blocks(mixed, factor) + out[..., None, None])


class TSANet(ck.Reconstructor):
    """A five-level U-net of Res2Net blocks, with `TripleAttention` after its last three levels."""

    bytes_per_voxel = 320

    def __init__(self, bands: int) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(
            nn.Sequential(Conv(before, c, slope=0), Res2(c) if c > 128 else Conv(c, c, slope=0))
            for before, c in zip((bands, *WIDTHS), WIDTHS, strict=False)
        )
        self.middle = conv_chain(512, 1024, 1024)
        self.up = nn.ModuleList(ConvUp(2 * c, c, slope=0) for c in WIDTHS)
        self.decoder = nn.ModuleList(nn.Sequential(Res2(2 * c), Conv(2 * c, c, slope=0)) for c in WIDTHS)
        self.attention = nn.ModuleList(
            [
                TripleAttention(64, bands, 256, (48, 30), halvings=2, smooth=True),
                TripleAttention(128, 128, 128, (64, 40), halvings=1),
                TripleAttention(256, 256, 64, (64, 80), halvings=0),
                nn.Identity(),
            ]
        )
        self.conv_last = Conv(bands, bands, 1)

    def forward(self, y: Tensor, operator: ck.Operator) -> Tensor:
        features = shifted_back(y, operator) * operator.masks
        features = pad_to_multiple(features, 16 if min(operator.scene_shape) > 48 else SMALLEST_SIDE)
        skips = []
        for block in self.encoder:
            skips.append(block(features))
            features = F.max_pool2d(skips[-1], 2)
        features = self.middle(features)
        for level in reversed(range(len(skips))):
            features = torch.cat([self.up[level](features), skips.pop()], 1)
            features = self.attention[level](self.decoder[level](features))
        return cropped(self.conv_last(features).sigmoid(), operator)


IMPORTER = ck.Renamer(
    (r"\.(uSpatial|uSpectral|mask|attn_scale|gamma)$", None),  # Constants, stored as frozen parameters.
    (r"^(tconv_down\d)\.layer1\.0", r"\1.0"),
    (r"^(tconv_down\d)\.layer2(\.0)?", r"\1.1"),
    *((rf"^tconv_down{level + 1}", f"encoder.{level}") for level in range(4)),
    *((rf"^tconv_up{level + 1}\.layer1\.0", f"up.{level}") for level in range(4)),
    *((rf"^tconv_up{level + 1}", f"decoder.{level}") for level in range(4)),
    *((rf"^transform{level + 1}", f"attention.{level}") for level in range(3)),
    *((rf"^bottom{index + 1}\.0", f"middle.{index}") for index in range(2)),
    ("layer2", "0"),
    (r"layer3\.0", "1"),
    ("conv_init", "first"),
    ("bn_init", "first.norm"),
    ("conv_end", "last"),
    ("bn_end", "last.norm"),
    ("convs", "slices"),
    (r"bns\.(\d)", r"slices.\1.norm"),
    (r"fully\.0", "dense"),
    (r"(preproc|value|conv\d|down_sample\.\d)\.0", r"\1"),
    (r"(preproc|value|conv\d|down_sample\.\d)\.1", r"\1.norm"),
)
