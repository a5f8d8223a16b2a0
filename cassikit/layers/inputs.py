"""What the field's networks start and end with. They scale the frame by 2/B, to bring it to about 0 to 1."""

import torch
from torch import Tensor

from cassikit.operators.base import Operator


def shifted_back(y: Tensor, operator: Operator) -> Tensor:
    """The frame as each band sees it, `(N, B, H, W)`."""
    y, operator = operator.measurements(y)[0]
    return operator.align(y[:, None] * (2 / operator.bands))


def with_masks(y: Tensor, operator: Operator) -> Tensor:
    """`shifted_back`, and then the mask of each band: `(N, 2B, H, W)`."""
    planes = shifted_back(y, operator)
    return torch.cat([planes, operator.masks.expand_as(planes)], 1)


def cropped(cube: Tensor, operator: Operator) -> Tensor:
    """The scene's part of a padded cube."""
    height, width = operator.scene_shape
    return cube[..., :height, :width]


def rescaled(cube: Tensor, y: Tensor, operator: Operator) -> Tensor:
    """The cube at the brightness that best explains the frame."""
    seen = operator(cube.to(y.dtype).contiguous())
    gain = (seen * y).sum((1, 2)) / seen.square().sum((1, 2)).clamp_min(1e-30)
    return cube * gain[:, None, None, None]
