import torch
from hypothesis import given
from hypothesis import strategies as st

from cassikit.layers.grouped import grouped_attention, window_pixels


def dense_attention(q, k, v, groups, bias):
    """Every pair of tokens, weighted by the rounds in which they share a group."""
    out = []
    for head in range(q.shape[1]):
        weights = torch.zeros(len(q), len(q), dtype=torch.double)
        for members in groups[:, head % groups.shape[1]].flatten(0, 1):
            scores = q[members, head].double() @ k[members, head % k.shape[1]].double().T
            weights[members[:, None], members] += (scores if bias is None else scores + bias[head]).exp()
        out.append(weights / weights.sum(1, keepdim=True) @ v[:, head % v.shape[1]].double())
    return torch.stack(out, 1)


@given(
    st.sampled_from([1, 5, 64, 70, 170]),
    *[st.integers(1, 2)] * 3,
    *[st.integers(1, 35)] * 2,
    *[st.booleans()] * 3,
)
def test_it_matches_dense_attention(length, count, heads, rounds, size, value_size, shared, biased, grad):
    tokens, own = length * count, 1 if shared else heads
    q = torch.randn(tokens, 2, heads, size)[:, 1]
    k, v = torch.randn(tokens, own, size), torch.randn(tokens, own, value_size)
    groups = torch.rand(rounds, own, tokens).argsort().view(rounds, own, count, length)
    bias = torch.randn(heads, length, length) if biased else None
    with torch.set_grad_enabled(grad):
        ours = grouped_attention(q, k, v, groups, bias)
    torch.testing.assert_close(ours.double(), dense_attention(q, k, v, groups, bias), atol=2e-5, rtol=1e-4)


@torch.no_grad()
def test_huge_scores_pick_the_best_key():
    keys, values = 100 * torch.eye(200)[:, None], torch.randn(200, 1, 3)
    out = grouped_attention(keys.flip(0), keys, values, torch.arange(200).view(1, 1, 1, -1))
    torch.testing.assert_close(out, values.flip(0))


def test_shifted_windows_wrap_round():
    windows = window_pixels(torch.empty(1, 1, 2, 4), side=2, shift=1)
    assert windows.tolist() == [[[5, 6, 1, 2], [7, 4, 3, 0]]]
