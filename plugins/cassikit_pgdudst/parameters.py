"""Bare convolution weights. These networks have no biases, and fold their weights before they apply them."""

import torch
from torch import nn


def _uniform(inputs: int, *shape: int) -> nn.Parameter:
    """As `nn.Conv2d` starts."""
    return nn.Parameter(torch.empty(shape).uniform_(-(inputs**-0.5), inputs**-0.5))


def matrix(inputs: int, outputs: int) -> nn.Parameter:
    """A 1×1, as `(outputs, inputs)`."""
    return _uniform(inputs, outputs, inputs)


def taps(channels: int) -> nn.Parameter:
    """A depthwise 3×3."""
    return _uniform(9, channels, 1, 3, 3)


def window(inputs: int, outputs: int) -> nn.Parameter:
    """A dense 3×3."""
    return _uniform(9 * inputs, outputs, inputs, 3, 3)


def ones(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.ones(shape))
