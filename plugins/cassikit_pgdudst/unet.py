"""The U-net of DST and MixS² (the paper's Figure 3a), with its block and stage interactions."""

from collections.abc import Callable
from functools import partialmethod
from typing import Annotated, Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

import cassikit as ck
from cassikit.layers import convolve, gelu, pad_to_multiple, pointwise, separable
from cassikit_pgdudst.block import Block
from cassikit_pgdudst.parameters import matrix, taps, window

#: The level of each of the five blocks. A level doubles the width and the heads.
LEVELS = (0, 1, 2, 1, 0)
Width = Annotated[int, Field(ge=8, le=1024, multiple_of=4)]


def _double(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2, mode="bilinear")


def _halve(x: Tensor) -> Tensor:
    """Bilinear halving is the mean of each 2×2."""
    return F.avg_pool2d(x, 2)


class StageInteraction(nn.Module):
    """Scales and shifts features by what the previous stage had at this level (equations 9 and 10)."""

    compiles_alone = True

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.encoded, self.decoded = matrix(channels, channels), matrix(channels, channels)
        self.scale, self.shift = taps(channels), taps(channels)

    def forward(self, x: Tensor, encoded: Tensor, decoded: Tensor) -> Tensor:
        z = gelu(pointwise(encoded, self.encoded, add=pointwise(decoded, self.decoded)))
        return separable(z, self.shift, add=separable(z, self.scale).sigmoid() * x)


class BlockInteraction(nn.Module):
    """Makes both skips from all three levels (equation 11).

    Each 1×1 is applied before its input is enlarged, which gives the same result for less work.
    """

    compiles_alone = True

    def __init__(self, width: int) -> None:
        super().__init__()
        self.widths = [width, 2 * width, 4 * width]
        self.mix = nn.ParameterList(matrix(7 * width, size) for size in self.widths[:2])
        self.out = nn.ParameterList(window(size, size) for size in self.widths[:2])

    def forward(self, top: Tensor, halved_top: Tensor, middle: Tensor, bottom: Tensor) -> list[Tensor]:
        skips = []
        for level, (mix, out) in enumerate(zip(self.mix, self.out, strict=True)):
            of_top, of_middle, of_bottom = mix.split(self.widths, 1)
            lower = pointwise(middle, of_middle, add=_double(pointwise(bottom, of_bottom)))
            mixed = (
                pointwise(halved_top, of_top, add=lower)
                if level
                else pointwise(top, of_top, add=_double(lower))
            )
            skips.append(convolve(gelu(mixed), out))
        return skips


class UNet(ck.Denoiser):
    """Three levels round five blocks. The state is each level's encoded and decoded features."""

    def __init__(
        self,
        channels: int,
        width: int | None,
        make_block: Callable[[int, int], nn.Module],
        block_interaction: bool,
        stage_interaction: bool,
        start_gain: float,
    ) -> None:
        super().__init__()
        width = width or max(16, channels + -channels % 4)
        self.embed = matrix(channels, width)
        self.blocks = nn.ModuleList(make_block(width << level, 1 << level) for level in LEVELS)
        self.down = nn.ParameterList(window(width << level, 2 * width << level) for level in (0, 1))
        self.up = nn.ParameterList(window(2 * width << level, width << level) for level in (1, 0))
        self.fuse = nn.ParameterList(window(2 * width << level, width << level) for level in (1, 0))
        self.block_interaction = BlockInteraction(width) if block_interaction else None
        self.stage_interactions = nn.ModuleList(
            StageInteraction(width << level) for level in LEVELS if stage_interaction
        )
        self.output = nn.Parameter(start_gain * matrix(width, channels).detach())

    def forward(self, cube: Tensor, sigma: Tensor | None = None, state: Any = None) -> tuple[Tensor, Any]:
        def block(index: int, x: Tensor) -> Tensor:
            x = self.blocks[index](x)
            return x if state is None else self.stage_interactions[index](x, *state[LEVELS[index]])

        def rise(index: int, x: Tensor, skip: Tensor) -> Tensor:
            return convolve(torch.cat([convolve(_double(x), self.up[index]), skip], 1), self.fuse[index])

        height, width = cube.shape[-2:]
        padded = pad_to_multiple(cube, 8).contiguous(memory_format=torch.channels_last)
        top = block(0, pointwise(padded, self.embed))
        halved_top = _halve(top)
        middle = block(1, convolve(halved_top, self.down[0]))
        bottom = block(2, convolve(_halve(middle), self.down[1]))
        if self.block_interaction is not None:
            top, middle = self.block_interaction(top, halved_top, middle, bottom)
        middle_out = block(3, rise(0, bottom, middle))
        top_out = block(4, rise(1, middle_out, top))
        features = (top, top_out), (middle, middle_out), (bottom, bottom)
        denoised = pointwise(top_out, self.output, add=padded)[..., :height, :width]
        return denoised, features if self.stage_interactions else None


class DST(UNet):
    """The dense-spatial spectral-attention transformer. The switches are the paper's ablations.

    Args:
        width: the top level's channels. By default the band count, rounded up to a multiple of 4.
        dense_layers: the dense block's layers, each adding `dense_growth` times the block's channels.
        spatial_interaction: the spatial branch weights the attention's pixels.
        spectral_interaction: the attention gates the spatial branch's channels.
        start_gain: scales the first weights of the last 1×1. Near 0, an untrained denoiser changes little.
    """

    fast_options: ClassVar = {"denoiser.start_gain": 0.1}
    replayable = True

    def __init__(
        self,
        channels: int,
        *,
        width: Width | None = None,
        dense_block: bool = True,
        dense_layers: Annotated[int, Field(ge=1, le=16)] = 3,
        dense_growth: Annotated[float, Field(gt=0, le=2)] = 0.25,
        inception: bool = True,
        spectral_attention: bool = True,
        spatial_interaction: bool = True,
        spectral_interaction: bool = True,
        block_interaction: bool = True,
        stage_interaction: bool = True,
        start_gain: PositiveFloat = 1.0,
    ) -> None:
        def make_block(size: int, heads: int) -> Block:
            dense = (dense_layers, max(1, round(size * dense_growth))) if dense_block else None
            return Block(
                size, heads, dense, inception, spectral_attention, spatial_interaction, spectral_interaction
            )

        super().__init__(channels, width, make_block, block_interaction, stage_interaction, start_gain)


class MixS2(DST):
    """The transformer of RDLUF-MixS²: DST without the dense block."""

    __init__ = partialmethod(DST.__init__, dense_block=False)
    replayable = True
