"""The block of DST and MixS² (the paper's Figure 3b)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cassikit.layers import cosines, gelu, pointwise, separable, std_norm
from cassikit_pgdudst.parameters import matrix, ones, taps
from cassikit_pgdudst.spatial import DenseBlock, Inception


class SpectralAttention(nn.Module):
    """Attention between channels (equations 14 and 15).

    One pass gives both the Gram matrix `QᵀK` and the lengths that normalise it. The attention and
    the last 1×1 then make one C×C matrix per image, which the caller applies to V.
    """

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.temperature = ones(heads, 1, 1)
        self.norm = ones(channels)
        self.expand, self.depthwise = matrix(channels, 3 * channels), taps(3 * channels)
        self.project = matrix(channels, channels)

    def forward(self, x: Tensor, focus: Tensor | None) -> tuple[Tensor, Tensor]:
        """V, and the `(N, C, C)` matrices that turn it into the branch's result."""
        channels, heads = x.shape[1], len(self.temperature)
        sizes = [2 * channels, channels]
        pairs = zip((self.expand * self.norm).split(sizes), self.depthwise.split(sizes), strict=True)
        qk, v = (separable(x, depthwise, norm=True, expand=expand) for expand, depthwise in pairs)
        v = v if focus is None else _times(v, focus)
        per_head = (
            cosines(qk, focus).view(len(x), heads, -1, heads, channels // heads).diagonal(dim1=1, dim2=3)
        )
        with torch.autocast(x.device.type, enabled=False):
            attention = (per_head.permute(0, 3, 1, 2) * self.temperature).softmax(-1)
            folded = self.project.unflatten(1, (heads, -1)).transpose(0, 1) @ attention
        return v, folded.transpose(1, 2).flatten(2)


class SpectralGate(nn.Module):
    """A weight for each channel, from the spectral branch's mean (equation 17)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.squeeze, self.norm = matrix(channels, channels // 8), ones(channels // 8, 1)
        self.excite = matrix(channels // 8, channels)

    def forward(self, mean: Tensor) -> Tensor:
        """From `(N, C, 1)` to `(N, C, 1)`."""
        return torch.sigmoid(self.excite @ F.gelu(std_norm(self.squeeze @ mean) * self.norm))


class FeedForward(nn.Module):
    """The residual gated feed-forward network (Figure 3d)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = int(2.66 * channels)
        self.norm = ones(channels)
        self.expand, self.depthwise = matrix(channels, 2 * hidden), taps(2 * hidden)
        self.project = matrix(hidden, channels)

    def forward(self, x: Tensor) -> Tensor:
        expand = self.expand * self.norm
        return separable(x, self.depthwise, norm=True, expand=expand, gate=True, project=self.project, add=x)


class Block(nn.Module):
    """A spatial and a spectral branch, each steering the other, and then the feed-forward network.

    `dense` is the dense block's layer count and growth, if there is one.
    """

    compiles_alone = True

    def __init__(
        self,
        channels: int,
        heads: int,
        dense: tuple[int, int] | None,
        inception: bool,
        spectral_attention: bool,
        spatial_interaction: bool,
        spectral_interaction: bool,
    ) -> None:
        super().__init__()
        spatial = inception or dense is not None
        both = spatial and spectral_attention
        self.inception = Inception(channels) if inception else None
        self.dense = DenseBlock(channels, *dense) if dense else None
        self.spatial_project = matrix(channels, channels) if spatial else None
        self.focus = matrix(channels, 1) if both and spatial_interaction else None
        self.attention = SpectralAttention(channels, heads) if spectral_attention else None
        self.gate = SpectralGate(channels) if both and spectral_interaction else None
        self.feed_forward = FeedForward(channels)

    def forward(self, x: Tensor) -> Tensor:
        project: Tensor | None = self.spatial_project
        # Each branch adds the input, so with both it counts twice.
        out = x * 2 if project is not None and self.attention is not None else x
        if project is not None:
            spatial = std_norm(x) if self.inception is None else self.inception(x)
            spatial = spatial if self.dense is None else self.dense(spatial)
        if self.attention is not None:
            v, mixing = self.attention(x, None if self.focus is None else pointwise(spatial, self.focus))
            out = pointwise(v, mixing, add=out)
            if self.gate is not None:
                with torch.autocast(x.device.type, enabled=False):
                    project = project * self.gate(mixing @ _mean_pixel(v).to(mixing)).mT
        if project is not None:
            out = pointwise(gelu(spatial), project, add=out)
        return self.feed_forward(out)


def _mean_pixel(image: Tensor) -> Tensor:
    """`(N, C, 1)`. Summing down the columns first reads memory in order."""
    return image.permute(0, 2, 3, 1).mean(1).mean(1)[..., None]


def _times(image: Tensor, plane: Tensor) -> Tensor:
    """With the channels on the last axis, since one channel alone does not say which layout to keep."""
    return (image.permute(0, 2, 3, 1) * plane.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
