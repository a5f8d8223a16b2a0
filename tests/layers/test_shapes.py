"""Each layer does what its torch form does, for right shapes, wrong ones and ones that broadcast."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch.func import functional_call

import cassikit as ck
from cassikit import layers
from cassikit.operators.shear import Shear
from cassikit_gap.tv import TotalVariation
from cassikit_lrdun.network import Modulation

# Each case takes a source of sizes and an image's shape. It returns a function and its tensors' shapes.


def pointwise(size, n, c, h, w):
    o = size(20)
    weight = [(o, c), (o, c, 1, 1), (n, o, c)][size(3) - 1]
    return layers.pointwise, {"image": (n, c, h, w), "weight": weight, "add": (n, o, h, w)}


def gram(size, n, c, h, w):
    return layers.gram, {"a": (n, c, h, w), "b": (n, size(20), h, w)}


def cosines(size, n, c, h, w):
    return layers.cosines, {"pair": (n, 2 * c, h, w), "weights": (n, 1, h, w)}


def separable(size, n, c, h, w):
    m, o, gate = 2 * size(20), size(20), size(2) == 1
    switches = {"norm": size(2) == 1, "before": size(m + 2) - 1, "after": size(2) - 1, "gate": gate}
    shapes = {"image": (n, c, h, w), "depthwise": (m, 1, 3, 3), "expand": (m, c), "bias": (m,)}
    shapes |= {"project": (o, m // 2 if gate else m), "add": (n, o, h, w)}
    return lambda **tensors: layers.separable(**tensors, **switches), shapes


def depthwise(size, n, c, h, w):
    return layers.separable, {"image": (n, c, h, w), "depthwise": (c, 1, 3, 3), "add": (n, c, h, w)}


def affine(size, n, c, h, w):
    o, f, norm = size(20), size(3), size(2) == 1
    shapes = {"image": (n, c, h, w), "matrix": (f * f * o, c), "bias": (o,), "add": (n, o, f * h, f * w)}
    return lambda **tensors: layers.affine(**tensors, norm=norm, slope=0.1, factor=f), shapes


def convolve(size, n, c, h, w):
    o, h, w = size(20), h + 31, w + 24
    return layers.convolve, {"image": (n, c, h, w), "weight": (o, c, 3, 3), "bias": (o,), "add": (n, o, h, w)}


def module(layer, **inputs):
    def call(**tensors):
        return functional_call(layer, tensors, tuple(tensors.pop(name) for name in inputs))

    return call, inputs | {name: tuple(weight.shape) for name, weight in layer.named_parameters()}


def conv(size, n, c, h, w):
    o, h, w = size(20), h + 31, w + 24
    return module(layers.Conv(c, o, 2 * size(2) - 1, slope=0), image=(n, c, h, w), add=(n, o, h, w))


def conv_up(size, n, c, h, w):
    return module(layers.ConvUp(c, 5), image=(n, c, h, w), add=(n, 5, 2 * h, 2 * w))


def feed_forward(size, n, c, h, w):
    return module(layers.FeedForward(c, size(20), instance_norm=size(2) == 1), image=(n, c, h, w))


def modulation(size, n, c, h, w):
    return module(Modulation(c), image=(n, c, h, w))


def attention(size, n, c, h, w):
    groups, tokens = torch.rand(size(2), 1, h * w).argsort().unflatten(2, (h, w)), h * w
    shapes = {"queries": (tokens, n, c), "keys": (tokens, n, c), "values": (tokens, n, 5), "bias": (n, w, w)}
    return lambda **tensors: layers.grouped_attention(**tensors, groups=groups), shapes


def shear(size, n, c, h, w):
    camera = Shear(2 * torch.arange(c), torch.rand(size(2), c), w, w + 2 * c, w + c)

    def call(cube, frame, masks):
        return camera.spread(camera.sum(cube, masks), masks) + camera.spread(frame, masks)

    return call, {"cube": (n, c, h, w), "frame": (n, h, w + c), "masks": (1, c, h, w)}


def kalman(size, n, c, h, w):
    operator = ck.SingleDisperser(torch.rand(h, w), 4, size(2))
    update = layers.KalmanUpdate(torch.rand(n, *operator.frame_shape), operator, torch.randn(4, c) / c)

    def call(images, direction, variances, spectrum):
        # Without its kernel, an update goes straight to torch.
        update.fixed = ck.kernels.usable()
        return torch.stack(update(images, direction, 1 + variances.abs(), spectrum.abs()))

    return call, {
        "images": (n, c, h, w),
        "direction": (n, c, h, w),
        "variances": (n, 2, h, w),
        "spectrum": (c,),
    }


def total_variation(size, n, c, h, w):
    denoiser = TotalVariation(iterations=2, coupled=size(2) == 1)
    return lambda cube, dual: denoiser(cube, None, dual)[0], {"cube": (n, c, h, w), "dual": (2, n, c, h, w)}


CASES = [
    pointwise, gram, cosines, separable, depthwise, affine, convolve, conv, conv_up, feed_forward, modulation,
    attention, shear, kalman, total_variation,
]  # fmt: skip


def spoiled(tensor, rng):
    axis = rng.randrange(tensor.ndim)
    return rng.choice(
        [
            tensor.narrow(axis, 0, 1),
            tensor.narrow(axis, 0, 1).expand_as(tensor),
            tensor.narrow(axis, 0, 0),
            tensor.narrow(axis, 1, tensor.shape[axis] - 1),
            torch.cat([tensor, tensor], axis),
            tensor.select(axis, 0),
            tensor.unsqueeze(axis),
            tensor.transpose(axis, -1),
            tensor.double(),
            tensor.long(),
        ]
    )


def outcome(function, tensors, training):
    """The result and its gradients, or the error."""
    leaves = {
        name: t.detach().requires_grad_(training and t.is_floating_point()) for name, t in tensors.items()
    }
    try:
        with torch.set_grad_enabled(training):
            out = function(**leaves)
        if out.requires_grad:
            out.backward(torch.arange(out.numel()).view(out.shape).sin())
    except Exception as error:
        return repr(error)
    return [out.detach(), *(leaf.grad for leaf in leaves.values() if leaf.grad is not None)]


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_a_layer_does_what_its_torch_form_does(case, training):
    rng = random.Random(0)

    def size(most):
        return rng.randint(1, most)

    for trial in range(60):
        function, shapes = case(size, size(2), 2 + size(18), size(6), 7 + size(6))
        tensors = {name: torch.randn(shape) / 2 for name, shape in shapes.items()}
        if trial % 6:
            name = rng.choice(list(tensors))
            tensors[name] = spoiled(tensors[name], rng)
        ours, about = outcome(function, tensors, training), {name: t.shape for name, t in tensors.items()}
        with ck.kernels.disabled():
            expected = outcome(function, tensors, training)
        if isinstance(expected, str) or isinstance(ours, str):
            assert trial % 6 and ours == expected, about
            continue
        for actual, right in zip(ours, expected, strict=True):
            scale = float(right.nan_to_num().abs().max()) if right.numel() else 0
            torch.testing.assert_close(actual, right, atol=1e-3 * (scale + 1), rtol=0, equal_nan=True)


@pytest.mark.parametrize("shape", [(), (4, 1, 1), (1, 4, 6, 1), (9,), (3, 1, 4, 6, 9)])
def test_a_residual_broadcasts(shape):
    image, weight, taps = torch.randn(2, 4, 6, 9), torch.randn(4, 4, 1, 1), torch.randn(4, 1, 3, 3)
    add = torch.randn(shape)
    torch.testing.assert_close(layers.pointwise(image, weight, add), F.conv2d(image, weight) + add)
    expected = F.conv2d(image, taps, padding=1, groups=4) + add
    torch.testing.assert_close(layers.separable(image, taps, add=add), expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda image: layers.pointwise(image, torch.randn(8, 16)),
        lambda image: layers.pointwise(image, torch.randn(8, 8), image.mT),
        lambda image: layers.gram(image, image[:, :, :5]),
        lambda image: layers.gram(image, image.mT),
        lambda image: layers.separable(image, torch.randn(16, 1, 3, 3), expand=torch.randn(16, 9)),
    ],
)
def test_sizes_that_do_not_match_are_errors(call):
    with pytest.raises(RuntimeError):
        call(torch.randn(1, 8, 32, 24))


def test_a_token_that_does_not_exist_is_an_error():
    tokens = torch.randn(4, 1, 3)
    with torch.no_grad(), pytest.raises(IndexError):
        layers.grouped_attention(tokens, tokens, tokens, torch.tensor([[[[0, 1, 2, 4]]]]))


@torch.no_grad()
def test_a_bias_may_hide_most_keys():
    tokens, bias = torch.randn(200, 1, 3), torch.full((1, 200, 200), -torch.inf)
    bias[..., -1] = 0
    out = layers.grouped_attention(tokens, tokens, tokens, torch.arange(200).view(1, 1, 1, -1), bias)
    torch.testing.assert_close(out, tokens[-1].expand_as(out))
