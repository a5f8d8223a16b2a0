"""The half-shuffle transformer, DAUHST's denoiser.

Cai, Lin, Wang, Yuan, Ding, Zhang, Timofte and Van Gool, "Degradation-Aware Unfolding Half-Shuffle Transformer
for Spectral Compressive Imaging", NeurIPS 2022, arXiv 2205.10102.
"""

import torch
from torch import Tensor, nn

import cassikit as ck
from cassikit.layers import (
    ChannelNorm,
    Conv,
    FeedForward,
    Hourglass,
    grouped_attention,
    pad_to_multiple,
    small_init,
    window_pixels,
)

WINDOW = 8
#: The windows of the benchmark's 256×320 canvas, which the position bias between windows is laid out for.
GRID = (32, 40)


class HalfShuffleAttention(nn.Module):
    """Half of the heads attend within each window, and half across windows. A lone head stays within."""

    def __init__(self, width: int, level: int) -> None:
        super().__init__()
        channels, self.heads = width << level, 1 << level
        self.grid = GRID[0] >> level, GRID[1] >> level
        self.norm = ChannelNorm(channels)
        self.to_q = Conv(channels, channels, 1, bias=False)
        self.to_kv = Conv(channels, 2 * channels, 1, bias=False)
        self.to_out = Conv(channels, channels, 1)
        small_init(self.to_q, self.to_kv, self.to_out)

        def position_bias(heads: int, length: int) -> nn.Parameter:
            return nn.Parameter(nn.init.trunc_normal_(torch.empty(heads, length, length)))

        self.within = position_bias(max(1, self.heads // 2), WINDOW**2)
        self.across = position_bias(self.heads // 2, self.grid[0] * self.grid[1]) if level else None

    def forward(self, image: Tensor) -> Tensor:
        batch, channels, height, width = image.shape
        size = channels // self.heads
        projected = self.norm.project(image, torch.cat([self.to_q.matrix * size**-0.5, self.to_kv.matrix]))
        q, k, v = projected.permute(0, 2, 3, 1).reshape(-1, 3, self.heads, size).unbind(1)

        def attend(heads: slice, groups: Tensor, bias: Tensor) -> Tensor:
            return grouped_attention(
                q[:, heads], k[:, heads], v[:, heads], groups.flatten(0, 1)[None, None], bias
            )

        pixels, local = window_pixels(image, WINDOW), len(self.within)
        out = attend(slice(local), pixels, self.within)
        if self.across is not None:
            bias = self._bias_across(self.across, height // WINDOW, width // WINDOW)
            far = attend(slice(local, None), pixels.mT, bias)
            out = torch.cat([out, far], 1)
        return self.to_out(out.reshape(batch, height, width, channels).permute(0, 3, 1, 2), image)

    def _bias_across(self, bias: Tensor, rows: int, columns: int) -> Tensor:
        """On another grid, each window takes the bias of the one at the same relative place."""
        if (rows, columns) == self.grid:
            return bias
        row, column = (
            torch.arange(side, device=bias.device) * ours // side
            for side, ours in zip((rows, columns), self.grid, strict=True)
        )
        nearest = (row[:, None] * self.grid[1] + column).flatten()
        return bias[:, nearest[:, None], nearest]


class HST(nn.Module):
    """A U-net of half-shuffle attention. The noise level is one more input channel, 0 by default."""

    def __init__(self, channels: int) -> None:
        super().__init__()

        def block(level: int, _: int) -> nn.Module:
            width = channels << level
            return nn.Sequential(HalfShuffleAttention(channels, level), FeedForward(width, 4 * width))

        self.embedding = Conv(channels + 1, channels, bias=False)
        self.body = Hourglass(channels, (1, 1, 1), block)
        self.mapping = Conv(channels, channels, bias=False)

    def forward(self, cube: Tensor, sigma: Tensor | None = None) -> Tensor:
        level = cube.new_zeros(()) if sigma is None else sigma.to(cube)
        padded = pad_to_multiple(torch.cat([cube, level.expand_as(cube[:, :1])], 1), 4 * WINDOW)
        return cube + self.mapping(self.body(self.embedding(padded)))[..., : cube.shape[2], : cube.shape[3]]


IMPORTER = ck.Renamer(
    (r"^fution", "start"),
    (r"^para_estimator\.fution", "features.0"),
    (r"^para_estimator\.down_sample", "features.1"),
    (r"^para_estimator\.mlp", "estimate"),
    (r"^(denoisers\.\d+)", r"\1.module"),
    (r"encoder_layers\.(\d)\.0\.blocks", r"body.encoder.\1"),
    (r"encoder_layers\.(\d)\.1", r"body.down.\1"),
    (r"bottleneck\.blocks", "body.middle"),
    (r"decoder_layers\.(\d)\.\d\.blocks", r"body.decoder.\1"),
    (r"decoder_layers\.(\d)\.0", r"body.up.\1"),
    (r"decoder_layers\.(\d)\.1", r"body.fuse.\1"),
    (r"fn\.net\.0", "expand"),
    (r"fn\.net\.2", "depthwise"),
    (r"fn\.net\.4", "project"),
    (r"\.fn\.", "."),
    ("pos_emb2", "across"),
    ("pos_emb1?", "within"),
)
