"""A U-net of dense 3×3 convolutions, the layers that run nearest a processor's peak rate."""

from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn

import cassikit as ck
from cassikit.layers import Conv, Fold, Unfold, pad_to_multiple

Widths = Annotated[tuple[Annotated[int, Field(ge=1, le=2048)], ...], Field(max_length=6)]


class Level(nn.Module):
    """`x + conv(relu(a + coarser(a)))` with `a = relu(conv(x))`, round the levels below it."""

    def __init__(self, width: int, below: tuple[int, ...]) -> None:
        super().__init__()
        self.first = Conv(width, width, slope=0)
        self.second = Conv(width, width)
        self.second.weight.data *= 0.3
        self.coarser = Level(below[0], below[1:]) if below else None
        if below:
            self.down = Fold(width, below[0])
            self.up = Unfold(below[0], width)

    def forward(self, x: Tensor, memory: list[Tensor] | None) -> list[Tensor]:
        """The outputs of this level and those below. `memory` is the previous stage's, for those below."""
        features = self.first(x)
        outputs = []
        if self.coarser is not None:
            coarse = self.down(features)
            outputs = self.coarser(
                coarse.add(memory[0], alpha=0.5) if memory else coarse, memory and memory[1:]
            )
            features = (features + self.up(outputs[0])).relu_()
        return [self.second(features, x), *outputs]


class UNet(ck.Denoiser):
    """A residual U-net whose coarse levels remember the previous stage.

    Args:
        widths: the channels of each level below the first, which has the input's.
    """

    replayable = True

    def __init__(self, channels: int, *, widths: Widths = (96, 128)) -> None:
        super().__init__()
        self.multiple = 2 ** len(widths)
        self.top = Level(channels, widths)
        self.to(memory_format=torch.channels_last)

    def forward(self, cube: Tensor, sigma: Tensor | None = None, state: Any = None) -> tuple[Tensor, Any]:
        height, width = cube.shape[-2:]
        padded = pad_to_multiple(cube, self.multiple).contiguous(memory_format=torch.channels_last)
        denoised, *memory = self.top(padded, state)
        return denoised[..., :height, :width], memory
