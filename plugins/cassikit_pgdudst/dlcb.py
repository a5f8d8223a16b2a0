"""The degradation learning convolution blocks (the paper's Figure 2c)."""

import torch
from torch import Tensor, nn

from cassikit.layers import separable
from cassikit_pgdudst.parameters import matrix, taps

WIDTH = 64


class Block(nn.Module):
    """1×1, GELU, depthwise 3×3, GELU, 1×1."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.expand, self.depthwise, self.project = matrix(inputs, WIDTH), taps(WIDTH), matrix(WIDTH, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return separable(
            x, self.depthwise, expand=self.expand, before=WIDTH, after=WIDTH, project=self.project
        )


class DLCB(nn.Module):
    """Estimates `Â − A` from the frame `(N, H, W')` and the masks on its grid `(N, B, H, W')`."""

    def __init__(self, bands: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential(Block(bands + 1, bands), Block(bands, bands))

    def forward(self, y: Tensor, masks: Tensor) -> Tensor:
        return self.blocks(torch.cat([y[:, None], masks], 1))
