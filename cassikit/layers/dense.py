"""Convolutions that take their activation and residual with them, so that one kernel can do all three."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Size = int | tuple[int, int]


class Conv(nn.Conv2d):
    """`leaky_relu(conv(image), slope) + residual`, channels last. A slope of 0 is ReLU, and 1 is none.

    The padding keeps the size, or divides it by the stride, unless it is given.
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
    ) -> None:
        if padding is None:
            rows, columns = size if isinstance(size, tuple) else (size, size)
            padding = dilation * ((rows - 1) // 2), dilation * ((columns - 1) // 2)
        super().__init__(channels, out_channels, size, stride, padding, dilation, groups, bias)
        self.slope = slope

    @property
    def matrix(self) -> Tensor:
        """The weights of a 1×1, as `(out, in)`."""
        return self.weight.flatten(1)

    def forward(self, image: Tensor, residual: Tensor | None = None) -> Tensor:
        return self.convolve(image, self.weight, self.bias, residual)

    def convolve(
        self, image: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None = None
    ) -> Tensor:
        """This layer with other weights."""
        image = image.contiguous(memory_format=torch.channels_last)
        out = self._conv_forward(image, weight, bias)
        if self.slope != 1:
            out = F.leaky_relu_(out, self.slope) if self.slope else out.relu_()
        return out if residual is None else out + residual


class NormedConv(Conv):
    """`Conv` with batch normalisation before the activation. In evaluation it folds into the weights."""

    def __init__(
        self,
        channels: int,
        out_channels: int,
        size: Size = 3,
        *,
        slope: float = 0.0,
        bias: bool = True,
        stride: Size = 1,
        padding: Size | None = None,
        groups: int = 1,
    ) -> None:
        super().__init__(
            channels,
            out_channels,
            size,
            slope=slope,
            bias=bias,
            stride=stride,
            padding=padding,
            groups=groups,
        )
        self.norm = nn.BatchNorm2d(out_channels)

    def forward(self, image: Tensor, residual: Tensor | None = None) -> Tensor:
        norm = self.norm
        if self.training:
            out = F.leaky_relu(norm(self._conv_forward(image, self.weight, self.bias)), self.slope)
            return out if residual is None else out + residual
        assert norm.running_mean is not None and norm.running_var is not None
        gain = norm.weight * (norm.running_var + norm.eps).rsqrt()
        offset = -norm.running_mean if self.bias is None else self.bias - norm.running_mean
        return self.convolve(
            image, self.weight * gain[:, None, None, None], offset * gain + norm.bias, residual
        )


class ConvUp(nn.ConvTranspose2d):
    """Enlarges an image by a whole factor, with one linear map from each pixel to a block."""

    def __init__(self, channels: int, out_channels: int, factor: int = 2) -> None:
        super().__init__(channels, out_channels, factor, factor)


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


def small_init(*layers: nn.Conv2d) -> None:
    """Start these layers as transformers start their projections: σ 0.02, and no bias."""
    for layer in layers:
        nn.init.trunc_normal_(layer.weight, std=0.02)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
