"""The baseline networks: against what their authors' code gives, and on cameras that it cannot take."""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

import cassikit as ck

#: For each method, its parameter count, and a few values that the reference code gave for `case`.
RECORDED = json.loads(Path(__file__).with_name("baselines.json").read_text())
#: The scene's size and the stage count. Much of the reference code takes a width or height of 256 alone.
CASES = {
    "lrdun": (256, 256, 2),
    "gap-net": (16, 256, 9),
    "admm-net": (16, 256, 9),
    "dgsmp": (32, 32, 4),
    "dauhst": (256, 256, 2),
    "lambda-net": (32, 256, None),
    "tsa-net": (256, 256, None),
    "hdnet": (32, 32, None),
    "mst-s": (256, 256, None),
    "mst++": (36, 36, 3),
    "cst": (64, 64, None),
    "cst-s": (128, 128, None),
}
SMALL = {"hdnet": {"blocks": 1}, "cst": {"depths": [2, 1, 1]}, "mst-s": {"depths": [1, 1, 1]}}


def case(name):
    """A method on weights that depend on their names alone, with a frame and its camera."""
    height, width, stages = CASES[name]
    method = ck.build(
        name, stages=stages, options={"legacy": True} if name in ("gap-net", "admm-net") else {}
    )
    gain = 2.2 if name in ("lambda-net", "tsa-net") else 1.0
    for key, tensor in method.network.state_dict().items():
        noise = torch.from_numpy(
            np.random.RandomState(zlib.crc32(key.encode())).uniform(-1, 1, tensor.shape or 1)
        )
        if tensor.ndim > 1:
            tensor.copy_(noise * gain / tensor[0].numel() ** 0.5)
        elif tensor.ndim:
            tensor.copy_(
                key.endswith(("weight", "running_var")) + noise / (1e4 if "spectral_steps" in key else 20)
            )
    random = np.random.RandomState(0)
    # CST sorts its pixels, and in single precision rounding could swap two of them.
    dtype = torch.double if name.startswith("cst") else torch.float
    operator = ck.SingleDisperser(random.uniform(0.1, 1, (height, width))).to(dtype)
    cube = torch.from_numpy(random.rand(1, 28, height, width)).to(dtype)
    return method.to(dtype).eval(), operator(cube), operator


def samples(cube):
    return cube.flatten()[torch.linspace(0, cube.numel() - 1, 12).long()]


@pytest.mark.parametrize("name", RECORDED)
def test_parameter_count(name):
    assert sum(p.numel() for p in ck.build(name).parameters()) == RECORDED[name]["parameters"]


@pytest.mark.parametrize("name", CASES)
@torch.no_grad()
def test_it_gives_the_reference_codes_output(name):
    method, y, operator = case(name)
    assert samples(method(y, operator)).tolist() == pytest.approx(RECORDED[name]["output"], abs=1e-4)


@pytest.mark.parametrize("name", sorted(CASES.keys() - {"admm-net"}))
def test_it_runs_and_trains_on_any_camera(name):
    method = ck.build(name, bands=5, stages=CASES[name][2] and 2, options=SMALL.get(name)).eval()
    for camera in (
        ck.SingleDisperser(torch.rand(5, 19, 13), 5, step=1.5, direction="up", frame_shape=(23, 13)),
        ck.Operator(torch.rand(3, 2), 5),
        ck.SingleDisperser(torch.rand(2, 1, 31, 37), 5, step=3, wrap=True),
    ):
        cube = torch.rand(2, 5, *camera.scene_shape)
        with torch.no_grad():
            fast = method(camera(cube), camera)
        assert fast.shape == cube.shape
    estimate = method(camera(cube), camera)
    # A rounding error may move a pixel of CST to another bucket.
    assert (fast - estimate).abs().quantile(0.5 if name.startswith("cst") else 1) < 1e-4
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        assert (method(camera(cube), camera) - fast).abs().mean() < 0.1 * fast.abs().mean()
    (estimate - cube).square().mean().backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in method.parameters())


@torch.no_grad()
def test_cst_is_seeded():
    operator = ck.SingleDisperser(torch.rand(16, 16), 4)
    y = operator(torch.rand(1, 4, 16, 16))
    first, same, other = (ck.build("cst-s", bands=4, options={"seed": seed}).eval() for seed in (0, 0, 1))
    same.load_state_dict(first.state_dict())
    other.load_state_dict(first.state_dict())
    assert torch.equal(first(y, operator), same(y, operator))
    assert not torch.equal(first(y, operator), other(y, operator))
