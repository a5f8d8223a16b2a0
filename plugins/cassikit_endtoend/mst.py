"""MST: Cai, Lin, Hu, Wang, Yuan, Zhang, Timofte and Van Gool, "Mask-guided Spectral-wise Transformer for
Efficient Hyperspectral Image Reconstruction", CVPR 2022, arXiv 2111.07910.

MST++: Cai, Lin, Lin, Wang, Zhang, Pfister, Timofte and Van Gool, "MST++: Multi-stage Spectral-wise
Transformer for Efficient Spectral Reconstruction", CVPR Workshops 2022.
"""

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

import cassikit as ck
from cassikit.layers import (
    Conv,
    FeedForward,
    Hourglass,
    cropped,
    gram,
    pad_to_multiple,
    pointwise,
    separable,
    shifted_back,
    small_init,
    with_masks,
)
from cassikit_endtoend.checkpoints import HOURGLASS_RULES

Depths = tuple[PositiveInt, PositiveInt, PositiveInt]


class MaskGuide(nn.Module):
    """Weights for the attention's values, from the masks on the frame's grid."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1 = Conv(channels, channels, 1)
        self.conv2 = Conv(channels, channels, 1)
        self.depth_conv = Conv(channels, channels, 5, groups=channels)

    def forward(self, masks: Tensor, columns: Tensor) -> Tensor:
        """`columns`, `(W, C)`, holds the column of `masks` that each pixel and channel reads."""
        masks = self.conv1(masks)
        masks = torch.addcmul(masks, masks, self.depth_conv(self.conv2(masks)).sigmoid()).permute(0, 2, 3, 1)
        return masks.gather(2, columns.expand(*masks.shape[:2], -1, -1)).permute(0, 3, 1, 2)


class SpectralAttention(nn.Module):
    """Attention between channels, with a residual. Its scores come from the input's Gram matrix."""

    def __init__(self, channels: int, heads: int, guided: bool) -> None:
        super().__init__()
        self.to_q, self.to_k, self.to_v = (Conv(channels, channels, 1, bias=False) for _ in range(3))
        self.rescale = nn.Parameter(torch.ones(heads, 1, 1))
        self.proj = nn.Linear(channels, channels)
        self.position1, self.position2 = (
            Conv(channels, channels, bias=False, groups=channels) for _ in range(2)
        )
        self.guide = MaskGuide(channels) if guided else None
        if not guided:
            small_init(self.to_q, self.to_k, self.to_v, self.proj)

    def forward(self, image: Tensor, *guide: Tensor) -> Tensor:
        values = self.to_v(image)
        out = self.position2(separable(values, self.position1.weight, after=values.shape[1]), image)
        if self.guide:
            values = values * self.guide(*guide)
        return pointwise(values, self._mixing(image), out.add_(self.proj.bias[:, None, None]))

    def _mixing(self, image: Tensor) -> Tensor:
        """The attention and the projection after it, as one `(N, C, C)` matrix."""
        with torch.autocast(image.device.type, enabled=False):
            products = gram(image, image)[:, None]
            q, k = (layer.matrix.unflatten(0, (len(self.rescale), -1)) for layer in (self.to_q, self.to_k))
            q, k = (w * ((w @ products) * w).sum(3, keepdim=True).clamp_min(1e-24).rsqrt() for w in (q, k))
            attention = (k @ products @ q.mT * self.rescale).softmax(3)
            projection = self.proj.weight.unflatten(1, (len(self.rescale), -1))
            return torch.einsum("ohi,nhij->nohj", projection, attention).flatten(2)


class Block(nn.Module):
    def __init__(self, width: int, level: int, guided: bool) -> None:
        super().__init__()
        self.attention = SpectralAttention(width << level, 1 << level, guided)
        self.feed = FeedForward(width << level, 4 * width << level)

    def forward(self, image: Tensor, *guide: Tensor) -> Tensor:
        return self.feed(self.attention(image, *guide))


class SpectralTransformer(nn.Module):
    """A U-net of spectral attention from cube to cube, with a residual: MST's body, and a stage of MST++."""

    def __init__(self, channels: int, depths: Depths, guided: bool) -> None:
        super().__init__()
        self.embedding = Conv(channels, channels, slope=0.1 if guided else 1, bias=False)
        self.body = Hourglass(channels, depths, lambda level, _: Block(channels, level, guided))
        self.mapping = Conv(channels, channels, bias=False)

    def forward(self, cube: Tensor, *guides: tuple[Tensor, ...]) -> Tensor:
        return self.mapping(self.body(self.embedding(cube), guides), cube)


class MST(ck.Reconstructor):
    """The mask-guided spectral transformer.

    `depths` is the number of blocks at each level: (2, 2, 2) for S, (2, 4, 4) for M, (4, 7, 5) for L.
    """

    def __init__(self, bands: int, *, depths: Depths = (4, 7, 5)) -> None:
        super().__init__()
        self.transformer = SpectralTransformer(bands, depths, guided=True)
        self.mask_down = nn.ModuleList(Conv(c, 2 * c, 4, stride=2, bias=False) for c in (bands, 2 * bands))

    def forward(self, y: Tensor, operator: ck.Operator) -> Tensor:
        cube = pad_to_multiple(shifted_back(y, operator), 4)
        masks = operator.frame_masks()
        masks = F.pad(masks, (0, max(0, cube.shape[3] - masks.shape[3]), 0, cube.shape[2] - masks.shape[2]))
        pyramid = [masks.contiguous(memory_format=torch.channels_last)]
        for down in self.mask_down:
            pyramid.append(down(pyramid[-1]))
        guides = (
            (masks, _columns(operator, level, cube.shape[3] >> level) % masks.shape[3])
            for level, masks in enumerate(pyramid)
        )
        return cropped(self.transformer(cube, *guides), operator)


def _columns(operator: ck.Operator, level: int, width: int) -> Tensor:
    """Undoes the dispersion at a level, as if its channels were spread evenly over the bands."""
    shifts = operator.mask.new_zeros(operator.bands)
    if isinstance(operator, ck.SingleDisperser):
        shifts = operator.shifts.detach()
    following = torch.cat([shifts[1:], shifts[-1:] + (operator.step or 0)])
    between = torch.arange(1 << level, device=shifts.device) / (1 << level)
    moved = (shifts[:, None] + (following - shifts)[:, None] * between).flatten() / (1 << level)
    return torch.arange(width, device=shifts.device)[:, None] + moved.long()


class MSTPlusPlus(ck.Reconstructor):
    """A chain of small spectral transformers, which read the mask at the start alone."""

    default_stages = 3

    def __init__(self, bands: int, stages: int) -> None:
        super().__init__()
        self.start = Conv(2 * bands, bands, 1)
        self.conv_in = Conv(bands, bands, bias=False)
        self.stages = nn.Sequential(*(SpectralTransformer(bands, (1, 1, 1), False) for _ in range(stages)))
        self.conv_out = Conv(bands, bands, bias=False)

    def forward(self, y: Tensor, operator: ck.Operator) -> Tensor:
        features = self.conv_in(pad_to_multiple(self.start(with_masks(y, operator)), 8))
        return cropped(self.conv_out(self.stages(features), features), operator)


_BLOCK_RULES = (
    *HOURGLASS_RULES,
    (r"\.0\.(to_|rescale|proj\.|pos_emb|mm)", r".attention.\1"),
    (r"\.1\.(norm|expand|depthwise|project)", r".feed.\1"),
    (r"pos_emb\.0", "position1"),
    (r"pos_emb\.2", "position2"),
    (r"\.mm", ".guide"),
)
IMPORTER = ck.Renamer(
    (r"^encoder_layers\.(\d)\.2", r"mask_down.\1"), *_BLOCK_RULES, (r"^(?!mask_down)", "transformer.")
)
PLUS_IMPORTER = ck.Renamer((r"^fution", "start"), (r"^body", "stages"), *_BLOCK_RULES)
