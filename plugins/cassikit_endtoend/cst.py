"""CST: Cai, Lin, Hu, Wang, Yuan, Zhang, Timofte and Van Gool, "Coarse-to-Fine Sparse Transformer for
Hyperspectral Image Reconstruction", ECCV 2022, arXiv 2203.04845.
"""

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

import cassikit as ck
from cassikit.layers import (
    ChannelNorm,
    Conv,
    ConvUp,
    FeedForward,
    Hourglass,
    affine,
    cropped,
    grouped_attention,
    pad_to_multiple,
    small_init,
    window_pixels,
    with_masks,
)
from cassikit_endtoend.checkpoints import HOURGLASS_RULES

PATCH = 16
BUCKET = 64
ROUNDS = 2
SPARSITY_WEIGHT = 2


def _linear(tokens: Tensor, matrix: Tensor) -> Tensor:
    return affine(tokens[..., None, None], matrix).flatten(1)


class HashedAttention(nn.Module):
    """Within each patch, pixels are sorted by a random projection, and attend within runs of 64.

    Training draws new projections for each call. Evaluation uses `directions`, which are seeded.
    """

    directions: Tensor

    def __init__(self, channels: int, heads: int, shift: int) -> None:
        super().__init__()
        self.heads, self.shift = heads, shift
        self.norm = ChannelNorm(channels)
        self.to_q, self.to_k, self.to_v = (Conv(channels, 3 * channels, 1, bias=False) for _ in range(3))
        self.to_out = Conv(3 * channels, channels, 1, bias=False)
        small_init(self.to_q, self.to_k, self.to_v, self.to_out)
        self.register_buffer("directions", torch.empty(channels // heads + 1, ROUNDS), persistent=False)

    def forward(self, image: Tensor, importance: Tensor | None = None) -> Tensor:
        """With an `importance` map, only the more important half of the patches attend."""
        pixels = window_pixels(image, PATCH, self.shift)
        if importance is not None:
            chosen = importance.flatten()[pixels].mean(2).topk(max(1, pixels.shape[1] // 2)).indices
            pixels = pixels.take_along_dim(chosen[..., None], 1)
        rows = image.permute(0, 2, 3, 1).flatten(0, 2)
        tokens = self.norm(rows[pixels.flatten()][..., None, None]).flatten(1)
        # A head's 3C/heads channels are linear in the token, so the token itself serves as key and value.
        q, k, v = (w.matrix.unflatten(0, (self.heads, -1)) for w in (self.to_q, self.to_k, self.to_v))
        out = self.to_out.matrix.unflatten(1, (self.heads, -1)).transpose(0, 1) @ v
        queries = _linear(tokens, (k.mT @ q).flatten(0, 1)).unflatten(1, (self.heads, -1))
        mixed = grouped_attention(queries, tokens[:, None], tokens[:, None], self._buckets(tokens.detach()))
        change = _linear(mixed.flatten(1), out.transpose(0, 1).flatten(1))
        rows = rows.index_add(0, pixels.flatten(), change.to(rows.dtype))
        return rows.view(len(image), *image.shape[2:], -1).permute(0, 3, 1, 2)

    def _buckets(self, tokens: Tensor) -> Tensor:
        """Token numbers, `(rounds, heads, buckets, 64)`. A further coordinate puts a patch on a sphere."""
        directions = torch.randn_like(self.directions) if self.training else self.directions
        parts = tokens.view(-1, PATCH**2, self.heads, len(directions) - 1)
        squares = torch.linalg.vector_norm(parts, dim=3, keepdim=True).square()
        hashes = parts @ directions[:-1] + (squares.amax(1, keepdim=True) - squares).sqrt() * directions[-1]
        first = torch.arange(0, len(tokens), PATCH**2, device=tokens.device)[:, None]
        return (hashes.permute(3, 2, 0, 1).argsort() + first).reshape(ROUNDS, self.heads, -1, BUCKET)


class Block(nn.Module):
    def __init__(self, width: int, level: int, position: int) -> None:
        super().__init__()
        self.attention = HashedAttention(width << level, 1 << level, position % 2 * PATCH // 2)
        self.ffn = FeedForward(width << level, 4 * width << level)

    def forward(self, image: Tensor, importance: Tensor | None = None) -> Tensor:
        return self.ffn(self.attention(image, importance))


class Estimator(nn.Module):
    """The coarse stage: a light U-net, with atrous pyramid pooling at the bottom."""

    def __init__(self, width: int, out_channels: int) -> None:
        super().__init__()

        def separable(channels: int, hidden: int, out: int, stride: int) -> list[nn.Module]:
            return [
                Conv(channels, hidden, 1, slope=0.1, bias=False),
                Conv(hidden, hidden, slope=0.1, bias=False, stride=stride, groups=hidden),
                Conv(hidden, out, 1, bias=False),
            ]

        widths, deep = (width, 2 * width), 4 * width
        self.in_proj = Conv(width, width, 1, slope=0.1, bias=False)
        self.down = nn.ModuleList(nn.Sequential(*separable(c, 2 * c, 2 * c, 2)) for c in widths)
        self.atrous = nn.ModuleList(Conv(deep, deep, slope=0, bias=False, dilation=rate) for rate in (3, 6))
        self.pooled = Conv(deep, deep, 1, slope=0, bias=False)
        self.merge = nn.Sequential(Conv(3 * deep, deep, 1, slope=0, bias=False), nn.Dropout(0.5))
        self.up = nn.ModuleList(
            nn.Sequential(ConvUp(2 * c, c), *separable(c, 2 * c, c, 1)) for c in widths[::-1]
        )
        self.out = Conv(width, out_channels, bias=False)

    def forward(self, image: Tensor) -> Tensor:
        skips = [self.in_proj(image)]
        for down in self.down:
            skips.append(down(skips[-1]))
        features = skips.pop()
        pooled = self.pooled(features.mean((2, 3), keepdim=True))
        views = [
            *(conv(features) for conv in self.atrous),
            torch.empty_like(features).copy_(pooled.expand_as(features)),
        ]
        features = features + self.merge(torch.cat(views, 1))
        for up in self.up:
            features = up(features) + skips.pop()
        return self.out(features)


class CST(ck.Reconstructor):
    """By default CST-L-plus, in which every patch attends. With `sparse`, the coarse stage picks half."""

    def __init__(
        self,
        bands: int,
        *,
        depths: tuple[PositiveInt, PositiveInt, PositiveInt] = (2, 4, 6),
        estimators: PositiveInt = 2,
        sparse: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.sparse = sparse
        self.start = Conv(2 * bands, bands, 1, bias=False)
        outputs = [bands] * (estimators - 1) + [bands + sparse]
        self.coarse = nn.Sequential(*(Estimator(bands, channels) for channels in outputs))
        self.body = Hourglass(
            bands, depths, lambda level, position: Block(bands, level, position), fuse=False
        )
        self.out_proj = Conv(bands, bands, bias=False)
        generator = torch.Generator().manual_seed(seed % 2**64)
        for module in self.modules():
            if isinstance(module, HashedAttention):
                module.directions.normal_(generator=generator)

    def forward(self, y: Tensor, operator: ck.Operator) -> Tensor:
        inputs = with_masks(y, operator)
        # Rounding depends on the batch's size and can move a pixel to another bucket, so evaluate singly.
        parts = [inputs] if self.training else inputs.split(1)
        return cropped(torch.cat([self._estimate(part)[0] for part in parts]), operator)

    def supervised(
        self, y: Tensor, operator: ck.Operator, truth: Tensor, stages: int | None, effort: str = "normal"
    ) -> tuple[list[Tensor], Tensor | float]:
        """The sparsity loss teaches the map that picks the patches to predict the cube's error."""
        cube, importance = (cropped(image, operator) for image in self._estimate(with_masks(y, operator)))
        errors = (cube.detach() - truth).abs().mean(1, keepdim=True)
        return [cube], SPARSITY_WEIGHT * F.mse_loss(importance.float(), errors) if self.sparse else 0.0

    def _estimate(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The padded cube, and the map that picks the patches if it is `sparse`."""
        start = pad_to_multiple(self.start(inputs), 4 * PATCH)
        features, guides = self.coarse(start), []
        importance = features[:, -1:]
        if self.sparse:
            guides = [(F.avg_pool2d(importance, 1 << level),) for level in range(3)]
            features = features[:, :-1].contiguous(memory_format=torch.channels_last)
        return self.out_proj(self.body(features, guides), start), importance


IMPORTER = ck.Renamer(
    (r"^fution", "start"),
    (r"^fe\.(?!\d)", "fe.0."),
    (r"^(fe\.\d)\.encoder_layers", r"\1.down"),
    (r"^(fe\.\d)\.decoder_layers", r"\1.up"),
    (r"bottleneck\.convs\.([01])\.0", r"atrous.\1"),
    (r"bottleneck\.convs\.2\.1", "pooled"),
    (r"bottleneck\.project", "merge"),
    ("out_conv2", "out"),
    (r"^fe", "coarse"),
    (r"attn(\.fn)?", "attention"),
    *HOURGLASS_RULES,
)
