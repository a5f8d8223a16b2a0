"""The dense kernels, against torch's own layers in double precision."""

from unittest.mock import patch

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from cassikit.kernels import winograd
from cassikit.layers.dense import Conv, ConvUp, convolve
from cassikit.layers.hourglass import ChannelNorm, FeedForward, Hourglass

channels, sides, batches = st.integers(1, 40), st.integers(1, 23), st.integers(1, 2)


def assert_close(ours, expected):
    torch.testing.assert_close(ours.double(), expected, atol=1e-4, rtol=1e-4)


def shaken(module):
    """With no weight left at 0 or 1."""
    for tensor in module.state_dict().values():
        if tensor.ndim == 1:
            tensor.uniform_(0.5, 1.5)
    return module.eval()


def doubled(module):
    return {name: tensor.double() for name, tensor in module.state_dict().items()}


@given(batches, sides, sides, channels, channels, st.sampled_from([0, 0.1, 1]), st.booleans())
def test_winograd_is_a_convolution(batch, height, width, inputs, outputs, slope, extras):
    image = torch.randn(batch, inputs, height, width)
    weight = torch.randn(outputs, inputs, 3, 3) / (9 * inputs) ** 0.5
    bias, add = (torch.randn(outputs), torch.randn(batch, outputs, height, width)) if extras else (None, None)
    plain = F.conv2d(image.double(), weight.double(), padding=1)
    expected = (
        F.leaky_relu(plain + bias[:, None, None], slope) + add if extras else F.leaky_relu(plain, slope)
    )
    with patch.object(winograd, "FEWEST_PIXELS", 1):
        assert_close(winograd.Convolution().forward(image, weight, bias, slope, add), expected)


@given(batches, sides, sides, channels, channels)
def test_a_convolution_has_torchs_gradients(batch, height, width, inputs, outputs):
    torch.manual_seed(0)
    shapes = (batch, inputs, height, width), (outputs, inputs, 3, 3), (outputs,)
    parts = [(torch.randn(shape) / 4).requires_grad_() for shape in shapes]
    expected = F.conv2d(*(part.double() for part in parts), padding=1)
    weights = torch.randn(expected.shape) / 4
    with patch.object(winograd, "FEWEST_PIXELS", 1), patch.object(F, "conv2d", None):
        found = torch.autograd.grad(convolve(*parts), parts, weights)
    for ours, theirs in zip(found, torch.autograd.grad(expected, parts, weights), strict=True):
        assert_close(ours, theirs.double())


@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize("size", [1, 3, 5])
def test_conv_folds_its_batch_norm(size, grad):
    conv = shaken(Conv(5, 19, size, slope=0.1, batch_norm=True))
    image, add, w = torch.randn(2, 5, 33, 37), torch.randn(2, 19, 33, 37), doubled(conv)
    plain = F.conv2d(image.double(), w["weight"], w["bias"], padding=size // 2)
    normed = F.batch_norm(
        plain, w["norm.running_mean"], w["norm.running_var"], w["norm.weight"], w["norm.bias"]
    )
    with torch.set_grad_enabled(grad):
        assert_close(conv(image, add), F.leaky_relu(normed, 0.1) + add)


@given(batches, sides, sides, channels, channels, st.integers(1, 4), st.booleans())
def test_conv_up_is_a_transposed_convolution(batch, height, width, inputs, outputs, factor, grad):
    up, image = ConvUp(inputs, outputs, factor, slope=0), torch.randn(batch, inputs, height, width)
    add = torch.randn(batch, outputs, factor * height, factor * width)
    with torch.set_grad_enabled(grad):
        expected = (
            F.conv_transpose2d(image.double(), up.weight.double(), up.bias.double(), factor).relu() + add
        )
        assert_close(up(image, add), expected)


@given(batches, st.integers(2, 12), sides, st.integers(3, 40), channels, st.booleans(), st.booleans())
def test_feed_forward_is_its_layers_in_turn(batch, height, width, inputs, hidden, instance, grad):
    layer = shaken(FeedForward(inputs, hidden, instance))
    image, w = torch.randn(batch, inputs, height + 2, width), doubled(layer)
    if instance:
        x = F.group_norm(image.double(), inputs, w["norm.weight"], w["norm.bias"])
    else:
        x = F.layer_norm(image.double().movedim(1, 3), [inputs], w["norm.weight"], w["norm.bias"]).movedim(
            3, 1
        )
    x = F.conv2d(F.gelu(F.conv2d(x, w["expand.weight"])), w["depthwise.weight"], padding=1, groups=hidden)
    with torch.set_grad_enabled(grad):
        assert_close(layer(image), image + F.conv2d(F.gelu(x), w["project.weight"]))


@pytest.mark.parametrize("layer", [Conv(4, 4), Conv(4, 4, 1), FeedForward(4, 8)])
@torch.no_grad()
def test_kernels_refuse_the_wrong_channel_count(layer):
    with pytest.raises(RuntimeError):
        layer(torch.zeros(1, 8, 32, 32))


@torch.no_grad()
def test_a_norm_folds_into_the_matrix_after_it():
    norm, matrix, image = shaken(ChannelNorm(21)), torch.randn(7, 21), torch.randn(2, 21, 15, 17) + 3
    assert_close(norm.project(image, matrix), F.conv2d(norm(image), matrix[..., None, None]).double())


@torch.no_grad()
def test_the_hourglass_fuses_its_skip_as_a_concatenation():
    net, image = Hourglass(6, (1, 1), lambda level, position: torch.nn.Tanh()), torch.randn(2, 6, 10, 14)
    skip = image.tanh()
    coarse = F.conv2d(skip, net.down[0].weight, stride=2, padding=1).tanh()
    joined = torch.cat([F.conv_transpose2d(coarse, net.up[0].weight, net.up[0].bias, 2), skip], 1)
    assert_close(net(image), F.conv2d(joined, net.fuse[0].weight).tanh().double())
