"""Convolutions that take their activation and residual with them, so that one kernel can do all three."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from cassikit import kernels
from cassikit.layers.fused import pointwise, std_norm

Size = int | tuple[int, int]


def affine(
    image: Tensor,
    matrix: Tensor,
    bias: Tensor | None = None,
    *,
    norm: bool = False,
    slope: float = 1.0,
    add: Tensor | None = None,
    factor: int = 1,
) -> Tensor:
    """`leaky_relu(1×1(image) + bias, slope) + add`, after `std_norm` if `norm`.

    The matrix is `(factor² · O, C)`, and maps each pixel to a square block of pixels, row by row.
    """
    return _affine(image, matrix, bias, slope, add, norm, factor)


@kernels.accelerated("cassikit.kernels.pointwise:Affine")
def _affine(
    image: Tensor,
    matrix: Tensor,
    bias: Tensor | None,
    slope: float,
    add: Tensor | None,
    norm: bool,
    factor: int,
) -> Tensor:
    out = pointwise(std_norm(image) if norm else image, matrix)
    out = unfold_blocks(out, factor) if factor > 1 else out
    return _finish(out if bias is None else out + bias[:, None, None], slope, add)


def unfold_blocks(image: Tensor, factor: int) -> Tensor:
    """Lay each pixel's channels out as a square block of pixels, row by row."""
    return rearrange(image, "n (y x c) h w -> n (h y) (w x) c", y=factor, x=factor).permute(0, 3, 1, 2)


def convolve(
    image: Tensor, weight: Tensor, bias: Tensor | None = None, slope: float = 1.0, add: Tensor | None = None
) -> Tensor:
    """`leaky_relu(conv(image) + bias, slope) + add`, keeping the size, for a 1×1 or a 3×3."""
    return _convolve(image.contiguous(memory_format=torch.channels_last), weight, bias, slope, add)


@kernels.accelerated("cassikit.kernels.winograd:Convolution")
def _convolve(image: Tensor, weight: Tensor, bias: Tensor | None, slope: float, add: Tensor | None) -> Tensor:
    return _finish(_linear(image, weight, bias), slope, add)


@kernels.accelerated("cassikit.kernels.winograd:Trainable")
def _linear(image: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return F.conv2d(image, weight, bias, padding=weight.shape[-1] // 2)


def _finish(image: Tensor, slope: float, add: Tensor | None) -> Tensor:
    image = image if slope == 1 else F.leaky_relu(image, slope) if slope else image.relu()
    return image if add is None else image + add


class Conv(nn.Conv2d):
    """`leaky_relu(conv(image), slope) + residual`, channels last. A slope of 0 is ReLU, and 1 is none.

    The padding keeps the size, or divides it by the stride, unless it is given. With `batch_norm`, that
    comes before the activation, and in evaluation it folds into the weights.
    """

    def __init__(
        self,
        channels: int,
        out_channels: int,
        size: Size = 3,
        *,
        slope: float = 1.0,
        bias: bool = True,
        stride: Size = 1,
        padding: Size | None = None,
        dilation: int = 1,
        groups: int = 1,
        batch_norm: bool = False,
    ) -> None:
        rows, columns = size if isinstance(size, tuple) else (size, size)
        same = dilation * ((rows - 1) // 2), dilation * ((columns - 1) // 2)
        super().__init__(
            channels, out_channels, size, stride, same if padding is None else padding, dilation, groups, bias
        )
        self.slope = slope
        self.norm = nn.BatchNorm2d(out_channels) if batch_norm else None
        self._plain = self.stride == self.dilation == (1, 1) and self.padding == same and groups == 1

    @property
    def matrix(self) -> Tensor:
        """The weights of a 1×1, as `(out, in)`."""
        return self.weight.flatten(1)

    def forward(self, image: Tensor, residual: Tensor | None = None) -> Tensor:
        image = image.contiguous(memory_format=torch.channels_last)
        weight, bias, norm = self.weight, self.bias, self.norm
        if norm is not None:
            if self.training or norm.running_mean is None or norm.running_var is None:
                return _finish(norm(self._conv_forward(image, weight, bias)), self.slope, residual)
            gain = norm.weight * (norm.running_var + norm.eps).rsqrt()
            offset = -norm.running_mean if bias is None else bias - norm.running_mean
            weight, bias = weight * gain[:, None, None, None], offset * gain + norm.bias
        if self._plain and self.kernel_size in ((1, 1), (3, 3)):
            return _convolve(image, weight, bias, self.slope, residual)
        return _finish(self._conv_forward(image, weight, bias), self.slope, residual)


class ConvUp(nn.ConvTranspose2d):
    """Enlarges an image by a whole factor, with one linear map from each pixel to a block."""

    def __init__(self, channels: int, out_channels: int, factor: int = 2, *, slope: float = 1.0) -> None:
        super().__init__(channels, out_channels, factor, factor)
        self.slope = slope

    def forward(self, image: Tensor, residual: Tensor | None = None) -> Tensor:  # type: ignore[override]
        matrix = self.weight.permute(2, 3, 1, 0).flatten(0, 2)
        return affine(image, matrix, self.bias, slope=self.slope, add=residual, factor=self.stride[0])


class ResidualPair(nn.Sequential):
    """`x + conv(relu(conv(x)))`."""

    def __init__(self, channels: int) -> None:
        super().__init__(Conv(channels, channels, slope=0), Conv(channels, channels))

    def forward(self, image: Tensor) -> Tensor:
        return self[1](self[0](image), image)


def conv_chain(*widths: int, last_slope: float = 0.0, last_size: int = 3) -> nn.Sequential:
    """3×3 convolutions through these widths, each with a ReLU. The last one may differ."""
    first = (Conv(a, b, slope=0) for a, b in pairwise(widths[:-1]))
    return nn.Sequential(*first, Conv(widths[-2], widths[-1], last_size, slope=last_slope))


def small_init(*layers: nn.Conv2d | nn.Linear) -> None:
    """Start these layers as transformers start their projections: σ 0.02, and no bias."""
    for layer in layers:
        nn.init.trunc_normal_(layer.weight, std=0.02)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
