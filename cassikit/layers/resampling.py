"""Changing an image's size."""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from cassikit.layers.dense import Conv, unfold_blocks


def pad_to_multiple(image: Tensor, multiple: int) -> Tensor:
    """Pad the bottom and right by reflection or, for an image too small to reflect, by repetition."""
    height, width = image.shape[-2:]
    rows, columns = -height % multiple, -width % multiple
    if not rows and not columns:
        return image
    mode = "reflect" if rows < height and columns < width else "replicate"
    with torch.autocast(image.device.type, enabled=False):  # On the CPU, it would widen bf16 to float32.
        return F.pad(image, (0, columns, 0, rows), mode=mode)


class Fold(Conv):
    """Halves an image's even sides, by one linear map of each 2×2 block."""

    def __init__(self, channels: int, out_channels: int) -> None:
        super().__init__(4 * channels, out_channels, 1, bias=False)

    def forward(self, image: Tensor) -> Tensor:  # type: ignore[override]
        blocks = rearrange(image, "n c (h y) (w x) -> n h w (y x c)", y=2, x=2)
        return super().forward(blocks.permute(0, 3, 1, 2))


class Unfold(Conv):
    """Doubles an image's sides, by one linear map from each pixel to a 2×2 block.

    Unlike `ConvUp`, it stays in bf16 on the CPU.
    """

    def __init__(self, channels: int, out_channels: int) -> None:
        super().__init__(channels, 4 * out_channels, 1, bias=False)

    def forward(self, image: Tensor) -> Tensor:  # type: ignore[override]
        return unfold_blocks(super().forward(image), 2)
