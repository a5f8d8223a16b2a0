"""The CPU kernels against the torch code that defines them, in float64."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from cassikit.layers import cosines, gelu, gram, pointwise, separable


def assert_kernel_matches(function, tensors):
    results = []
    for dtype in (torch.float32, torch.float64):
        leaves = {name: tensor.to(dtype).clone().requires_grad_() for name, tensor in tensors.items()}
        out = function(**leaves)
        weights = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(dtype)
        results.append([out, *torch.autograd.grad(out, list(leaves.values()), weights)])
    for name, ours, exact in zip(["output", *tensors], *results, strict=True):
        assert (ours - exact).abs().max() <= 5e-5 * (exact.abs().max() + 1), name


@settings(max_examples=120)
@given(st.data())
def test_separable(data):
    def flag():
        return data.draw(st.booleans())

    def size(most):
        return data.draw(st.integers(1, most))

    torch.manual_seed(0)
    n, channels, height, width = size(2), 2 + size(40), size(45), size(70)
    tensors, switches, middle = {"image": torch.randn(n, channels, height, width) + 0.5}, {}, channels
    if flag():
        middle = 2 * size(90)
        tensors["expand"] = torch.randn(middle, channels) / channels**0.5
        switches = {"norm": flag(), "gate": flag()}
        if flag():
            tensors["bias"] = torch.randn(middle)
    tensors["depthwise"] = torch.randn(middle, 1, 3, 3) / 3
    switches["before"] = flag() * size(middle)
    switches["after"] = 0 if switches.get("gate") else flag() * size(middle)
    outputs = middle // 2 if switches.get("gate") else middle
    if flag() or switches.get("gate"):
        tensors["project"] = torch.randn(size(50), outputs) / outputs**0.5
        outputs = len(tensors["project"])
    if flag():
        tensors["add"] = torch.randn(n, outputs, height, width)
    assert_kernel_matches(lambda **leaves: separable(**leaves, **switches), tensors)


@given(st.integers(1, 3), st.integers(1, 70), st.integers(1, 70), st.integers(1, 30), st.booleans())
def test_pointwise_and_gram(n, channels, outputs, side, per_image):
    image, other = torch.randn(n, channels, side, 17), torch.randn(n, outputs, side, 17)
    weight = torch.randn(n, outputs, channels) if per_image else torch.randn(outputs, channels)
    assert_kernel_matches(pointwise, {"image": image, "weight": weight, "add": other})
    assert_kernel_matches(gram, {"a": image, "b": other})
    expected = torch.einsum("noc,nchw->nohw", weight.expand(n, -1, -1), image)
    torch.testing.assert_close(pointwise(image, weight), expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(
        gram(image, other), torch.einsum("nchw,ndhw->ncd", image, other), atol=1e-3, rtol=1e-4
    )


@given(st.integers(1, 2), st.integers(1, 60), st.integers(1, 30))
def test_cosines(n, half, side):
    pair, weights = torch.randn(n, 2 * half, side, 17), torch.randn(n, 1, side, 17)
    assert_kernel_matches(cosines, {"pair": pair, "weights": weights})
    q, k = F.normalize((pair * weights).flatten(2), dim=2).chunk(2, 1)
    torch.testing.assert_close(cosines(pair, weights), q @ k.mT)


def test_gelu_before_a_gate_reaches_both_halves():
    shapes = {"image": (1, 3, 5, 5), "expand": (10, 3), "depthwise": (10, 1, 3, 3), "project": (2, 5)}
    tensors = {name: torch.randn(shape) for name, shape in shapes.items()}
    assert_kernel_matches(lambda **leaves: separable(**leaves, before=8, gate=True), tensors)


def test_gelu_is_exact_over_its_whole_range():
    values = torch.cat([torch.linspace(-15, 15, 4000), torch.tensor([-1e6, 1e6, 0.0, 1e30])]).view(
        1, 1, 1, -1
    )
    identity = F.pad(torch.ones(1, 1, 1, 1), (1, 1, 1, 1))
    torch.testing.assert_close(separable(values, identity, after=1), F.gelu(values), atol=3e-6, rtol=3e-6)


def test_nan_is_not_hidden():
    image = torch.ones(1, 4, 9, 9)
    image[0, 0, 4, 4] = torch.nan
    out = separable(image, torch.ones(4, 1, 3, 3), before=4, after=4)
    assert out.isnan().sum() == 9


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.slow
def test_kernels_follow_torchs_thread_count_and_leave_it_alone(threads):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        assert_kernel_matches(
            separable, {"image": torch.randn(1, 5, 40, 9), "depthwise": torch.randn(5, 1, 3, 3)}
        )
        assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)


@given(st.integers(1, 2), st.integers(1, 30), st.integers(1, 9), st.sampled_from([0.1, 3, 50]))
def test_gelu(batch, channels, width, spread):
    torch.manual_seed(0)
    assert_kernel_matches(
        lambda image: gelu(image), {"image": spread * torch.randn(batch, channels, 3, width)}
    )
