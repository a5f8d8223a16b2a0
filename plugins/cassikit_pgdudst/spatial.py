"""The spatial branch of a block: the light inception and the dense block."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cassikit.layers import convolve, gelu, pointwise, separable
from cassikit_pgdudst.parameters import matrix, ones, taps, window


class Inception(nn.Module):
    """Layer norm, then four paths side by side, with a GELU after every convolution.

    - plain: 1×1
    - short: 1×1, DW3, 1×1
    - long: 1×1, DW3, 1×1, DW3, 1×1
    - pooled: 3×3 average, 1×1

    The paths are a few channels wide, too narrow to run apart. They run as two fused passes, in which
    a path that has no layer of some kind gets the identity. The average commutes with its 1×1.
    """

    keep: Tensor
    eye: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        quarter, inner = channels // 4, channels // 6
        self.norm = ones(channels)
        self.plain = matrix(channels, quarter)
        self.short_in, self.short_taps, self.short_out = (
            matrix(channels, inner),
            taps(inner),
            matrix(inner, quarter),
        )
        self.long_in, self.long_taps, self.long_middle = (
            matrix(channels, inner),
            taps(inner),
            matrix(inner, quarter),
        )
        self.long_second_taps, self.long_out = taps(quarter), matrix(quarter, quarter)
        self.pooled = matrix(channels, quarter)
        self.register_buffer("keep", F.pad(torch.ones(quarter, 1, 1, 1), (1, 1, 1, 1)), persistent=False)
        self.register_buffer("eye", torch.eye(quarter), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        keep, eye = self.keep, self.eye
        quarter, active = len(eye), 2 * len(self.long_in)
        x = separable(
            x,
            torch.cat([self.long_taps, self.short_taps, keep, torch.full_like(keep, 1 / 9)]),
            norm=True,
            expand=torch.cat([self.long_in, self.short_in, self.plain, self.pooled]) * self.norm,
            before=active,
            after=active,
        )
        long, short, plain, pooled = torch.block_diag(self.long_out, eye, eye, eye).chunk(4)
        x = separable(
            x,
            torch.cat([self.long_second_taps, keep, keep, keep]),
            expand=torch.block_diag(self.long_middle, self.short_out, eye, eye),
            before=quarter,
            after=quarter,
            project=torch.cat([plain, short, long, pooled]),
        )
        # The average does not count the padding: at each edge it covers two rows or columns, not three.
        for edge in (0, -1):
            x[:, -quarter:, edge] *= 1.5
            x[:, -quarter:, :, edge] *= 1.5
        return gelu(x)


class DenseBlock(nn.Module):
    """Layers that each append a 3×3 of their input, then a 1×1 and a depthwise 1×1 (equations 12 and 13).

    It is computed by source: each group of channels is convolved once, for all the layers that read it.
    """

    def __init__(self, channels: int, layers: int, growth: int) -> None:
        super().__init__()
        self.layers = nn.ParameterList(window(channels + index * growth, growth) for index in range(layers))
        self.project = matrix(channels + layers * growth, channels)
        self.scale = ones(channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        channels, growth, layers = x.shape[1], len(self.layers[0]), list(self.layers)
        pending = convolve(x, torch.cat([layer[:, :channels] for layer in layers]))
        grown = []
        for index in range(1, len(layers)):
            source, pending = pending.split([growth, pending.shape[1] - growth], 1)
            start = channels + (index - 1) * growth
            pending = pending + convolve(
                source, torch.cat([w[:, start : start + growth] for w in layers[index:]])
            )
            grown.append(source)
        of_input, of_grown = (self.scale * self.project).split([channels, growth * len(layers)], 1)
        return pointwise(x, of_input, add=pointwise(torch.cat([*grown, pending], 1), of_grown))
