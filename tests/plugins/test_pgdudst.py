"""The tuned networks against a plain transcription of the paper's equations."""

import contextlib

import pytest
import torch
import torch.nn.functional as F

import cassikit as ck


def conv(x, weight):
    weight = weight if weight.ndim == 4 else weight[..., None, None]
    return F.conv2d(x, weight, padding=weight.shape[-1] // 2, groups=x.shape[1] // weight.shape[1])


def norm(x, weight):
    return x / torch.sqrt(x.var(1, keepdim=True, unbiased=False) + 1e-5) * weight.view(-1, 1, 1)


def resize(x, factor):
    return F.interpolate(x, scale_factor=factor, mode="bilinear")


def path(x, *weights):
    for weight in weights:
        x = F.gelu(conv(x, weight))
    return x


def inception(p, x):
    x = norm(x, p.norm)
    paths = [
        path(x, p.plain),
        path(x, p.short_in, p.short_taps, p.short_out),
        path(x, p.long_in, p.long_taps, p.long_middle, p.long_second_taps, p.long_out),
        path(F.avg_pool2d(x, 3, 1, 1, count_include_pad=False), p.pooled),
    ]
    return torch.cat(paths, 1)


def attention(p, x, x_spa):
    qkv = conv(conv(norm(x, p.norm), p.expand), p.depthwise) * x_spa  # (14)
    q, k, v = (part.flatten(2).unflatten(1, (len(p.temperature), -1)) for part in qkv.chunk(3, 1))
    weights = (F.normalize(q, dim=-1) @ F.normalize(k, dim=-1).mT * p.temperature).softmax(-1)
    return conv((weights @ v).reshape(x.shape), p.project)  # (15)


def block(p, x):
    branches = []
    x_dsb = inception(p.inception, x) if p.inception else norm(x, x.new_ones(x.shape[1]))
    if p.dense:
        for layer in p.dense.layers:
            x_dsb = torch.cat([x_dsb, conv(x_dsb, layer)], 1)  # (12)
        x_dsb = conv(conv(x_dsb, p.dense.project), p.dense.scale)  # (13)
    x_spe = 1
    if p.attention:
        x_sab = attention(p.attention, x, 1 if p.focus is None else conv(x_dsb, p.focus))  # (16)
        branches.append(x + x_sab)
        if p.gate:
            squeezed = norm(conv(x_sab.mean((2, 3), keepdim=True), p.gate.squeeze), p.gate.norm)
            x_spe = torch.sigmoid(conv(F.gelu(squeezed), p.gate.excite))  # (17)
    if p.inception or p.dense:
        branches.append(x + conv(x_spe * F.gelu(x_dsb), p.spatial_project))  # (18)
    x, p = sum(branches), p.feed_forward
    a, b = conv(conv(norm(x, p.norm), p.expand), p.depthwise).chunk(2, 1)
    return x + conv(F.gelu(a) * b, p.project)


def denoise(p, v, previous):
    def stage_block(index, level, x):
        x = block(p.blocks[index], x)
        if previous is None or not p.stage_interactions:
            return x
        s, (encoded, decoded) = p.stage_interactions[index], previous[level]
        z = F.gelu(conv(encoded, s.encoded) + conv(decoded, s.decoded))  # (9)
        return torch.sigmoid(conv(z, s.scale)) * x + conv(z, s.shift)  # (10)

    height, width = v.shape[2:]
    v = F.pad(v, (0, -width % 8, 0, -height % 8), mode="reflect")
    e0 = stage_block(0, 0, conv(v, p.embed))
    e1 = stage_block(1, 1, conv(resize(e0, 0.5), p.down[0]))
    e2 = stage_block(2, 2, conv(resize(e1, 0.5), p.down[1]))
    if b := p.block_interaction:
        scales = [e0, resize(e1, 2), resize(resize(e2, 2), 2)], [resize(e0, 0.5), e1, resize(e2, 2)]
        e0, e1 = (conv(F.gelu(conv(torch.cat(scales[i], 1), b.mix[i])), b.out[i]) for i in (0, 1))  # (11)
    d1 = stage_block(3, 1, conv(torch.cat([conv(resize(e2, 2), p.up[0]), e1], 1), p.fuse[0]))
    d0 = stage_block(4, 0, conv(torch.cat([conv(resize(d1, 2), p.up[1]), e0], 1), p.fuse[1]))
    return (conv(d0, p.output) + v)[..., :height, :width], [(e0, d0), (e1, d1), (e2, e2)]


def pgduf(p, y, mask, bands, step, stages):
    def roll(cube, sign):
        return torch.stack([cube[:, b].roll(sign * step * b, -1) for b in range(bands)], 1)

    a = roll(F.pad(mask, (0, step * (bands - 1))).expand(len(y), bands, -1, -1), 1)
    y = y[:, None] * 2 / bands
    g, previous = y.repeat(1, bands, 1, 1), None
    for stage in range(stages):
        index = stage if len(p.steps) == stages else 0 if stage == 0 else 2 if stage == stages - 1 else 1
        a_hat = a
        if p.steps[index].degradation:
            change = torch.cat([y, a], 1)
            for dlcb in p.steps[index].degradation.blocks:
                change = conv(path(change, dlcb.expand, dlcb.depthwise), dlcb.project)
            a_hat = a + change
        v = g - p.steps[index].beta * a_hat * ((a_hat * g).sum(1, keepdim=True) * 2 / bands - y)  # (8)
        x, previous = denoise(p.denoisers[index], roll(v, -1), previous)
        g = roll(x, 1)
    return x[..., : mask.shape[1]]


SWITCHES = [
    "dense_block",
    "inception",
    "spectral_attention",
    "spatial_interaction",
    "spectral_interaction",
    "block_interaction",
    "stage_interaction",
    "share_weights",
]
CASES = [
    ("dst", {}, 28, 2, True),
    ("mixs2", {}, 28, 2, True),
    ("dst", {}, 9, 3, False),
    ("dst", {"degradation": "none"}, 5, 1, True),
    ("mixs2", {"inception": False}, 5, 1, True),
    *[("dst", {switch: False}, 5, 1, True) for switch in SWITCHES],
]


@pytest.mark.parametrize(("denoiser", "options", "bands", "step", "fused"), CASES)
@pytest.mark.slow
def test_outputs_and_gradients_match_the_equations(denoiser, options, bands, step, fused):
    options = {"scaling": "fixed"} | options
    model = ck.build(framework="pgduf", denoiser=denoiser, stages=4, bands=bands, options=options)
    for parameter in model.parameters():  # Norms and temperatures start at 1, which would hide a slip.
        parameter.data *= 0.8 + 0.4 * torch.rand_like(parameter)
    mask = torch.rand(13, 18)
    operator = ck.SingleDisperser(mask, bands, step)
    y, weights = operator(torch.rand(2, bands, 13, 18)), torch.randn(2, bands, 13, 18)

    def results(cube):
        return [
            cube,
            *torch.autograd.grad(cube, list(model.parameters()), weights.to(cube), materialize_grads=True),
        ]

    with contextlib.nullcontext() if fused else ck.kernels.disabled():
        tuned = results(model(y, operator))
    plain = results(pgduf(model.double().network, y.double(), mask.double(), bands, step, stages=4))
    for name, ours, exact in zip(["cube", *dict(model.named_parameters())], tuned, plain, strict=True):
        assert (ours - exact).abs().max() <= 1e-4 * max(exact.abs().max(), 1e-2), name


def count(model):
    return sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize("switch", SWITCHES)
def test_each_switch_changes_the_model(switch):
    assert count(ck.build("pgdudst-5", options={switch: False})) != count(ck.build("pgdudst-5"))


def test_parameter_counts():
    assert count(ck.build("rdluf-mixs2")) == 1_893_501
    assert [ck.build(f"pgdudst-{stages}").spec.stages for stages in (5, 7, 9, 11)] == [5, 7, 9, 11]
    assert count(ck.build("pgdudst-9")) == pytest.approx(2.5e6, rel=0.02)


def test_the_degradation_part_can_be_swapped(registry):
    class Offset(torch.nn.Module):
        def __init__(self, bands):
            super().__init__()
            self.offset = torch.nn.Parameter(torch.zeros(bands, 1, 1))

        def forward(self, y, masks):
            return self.offset.expand_as(masks)

    class Plugin:
        @ck.hookimpl
        def cassikit_parts(self):
            return {"offset": Offset}

    registry.register(Plugin(), "mine")
    model = ck.build(framework="pgduf", denoiser="tv", stages=1, bands=4, options={"degradation": "offset"})
    operator = ck.SingleDisperser(torch.rand(6, 6), 4)
    model(operator(torch.rand(1, 4, 6, 6)), operator).sum().backward()
    assert model.network.steps[0].degradation.offset.grad.abs().min() > 0
