"""A GPU against the CPU. `CASSIKIT_TEST_DEVICE=cpu` rehearses these tests where there is none."""

import copy
import os

import numpy as np
import pytest
import torch

import cassikit as ck
from cassikit.metrics import psnr
from cassikit.training.batches import Batch
from cassikit.training.learner import Learner
from cassikit.training.recipes import Recipe

DEVICE = os.environ.get("CASSIKIT_TEST_DEVICE", "cuda")
pytestmark = [
    pytest.mark.cuda,
    pytest.mark.slow,
    pytest.mark.skipif(DEVICE != "cpu" and not torch.cuda.is_available(), reason="needs a CUDA GPU"),
]
SHIPPED = ["default", "pgdudst", "gap-tv"]


@pytest.fixture
def exact_convolutions(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.fixture
def tf32():
    torch.set_float32_matmul_precision("high")
    yield
    torch.set_float32_matmul_precision("highest")


def measured(side, **camera):
    operator = ck.SingleDisperser(ck.generate_mask(side, side), **camera)
    cube = torch.from_numpy(ck.generate_scene(side, side, operator.wavelengths, 5))[None]
    return Batch(operator(cube), operator, cube)


def distance(found, expected):
    return float((found.cpu() - expected).norm() / expected.norm())


@pytest.mark.parametrize("name", ck.get_registry().names("method"))
def test_every_method_gives_the_same_cube(name, exact_convolutions):
    method = ck.build(name)
    if (method.spec.stages or 0) > 3:
        method = ck.build(name, stages=3)
    y, operator, _ = next(case for case in map(measured, (32, 256)) if not method.misfit(case.camera))
    expected = ck.Runner(method, "cpu", "fp32")(y, operator)
    assert distance(ck.Runner(method, DEVICE, "fp32")(y, operator), expected) < 5e-3


@pytest.mark.parametrize("name", SHIPPED)
@pytest.mark.parametrize(("step", "compile"), [(2, "off"), (1.5, "off"), (2, "on")])
def test_shipped_methods_score_the_same_with_tf32_on(name, step, compile, tf32):
    y, operator, cube = measured(96, step=step)
    expected = psnr(ck.Runner(ck.load(name), "cpu", "fp32")(y, operator)[0], cube[0])
    runner = ck.Runner(ck.load(name), DEVICE, compile=compile)
    for _ in range(3):  # CUDA graphs warm up, record, and then replay.
        assert psnr(runner(y, operator)[0], cube[0]) == pytest.approx(expected, abs=0.02)
    assert runner.compiled == (compile == "on" and runner.method.learned)


@pytest.mark.parametrize("name", SHIPPED[:2])
@pytest.mark.parametrize("compile", ["off", "on"])
def test_training_steps_have_the_same_losses_and_gradients(name, compile, exact_convolutions):
    def steps(device, compile):
        learner = Learner(ck.load(name), Recipe.read("fast"), ck.Runtime(device, "fp32", compile))
        batch = Batch(*(copy.deepcopy(part).to(device) for part in measured(32)))
        losses = [learner.step(batch, 0, 0)]
        gradient = torch.cat([p.grad.flatten() for p in learner.parameters if p.grad is not None])
        losses += [learner.step(batch, step, 0) for step in (1, 2)]
        assert learner.compile == compile
        return losses, gradient

    (expected, true_gradient), (losses, gradient) = steps("cpu", "off"), steps(DEVICE, compile)
    assert losses == pytest.approx(expected, rel=2e-3)
    assert distance(gradient, true_gradient) < 2e-2


@pytest.mark.parametrize("name", SHIPPED[:2])
def test_a_replay_follows_new_frames_masks_and_wavelengths(name):
    replayed, plain = (ck.Runner(ck.load(name), DEVICE, "fp32", compile) for compile in ("auto", "off"))
    for seed in range(6):
        wavelengths = np.linspace(450, 650 if seed < 4 else 600, 28)
        operator = ck.SingleDisperser(ck.generate_mask(48, 48, seed), wavelengths=wavelengths)
        y = operator(torch.from_numpy(ck.generate_scene(48, 48, wavelengths, seed))[None]) * (1 + seed)
        assert distance(replayed(y, operator), plain(y, operator)) < 1e-4
    assert DEVICE == "cpu" or len(replayed._replay.recordings) == 2


@pytest.mark.parametrize("name", SHIPPED[:2])
def test_replayed_training_steps_learn_the_same(name, exact_convolutions, monkeypatch):
    monkeypatch.setattr("cassikit.runtime.compilation._missing", lambda device: "time, in this test")

    def steps(compile):
        learner = Learner(ck.load(name), Recipe.read("paper"), ck.Runtime(DEVICE, "fp32", compile))
        losses = []
        for step in range(5):
            y, operator, cube = (part.to(DEVICE) for part in measured(32))
            losses.append(learner.step(Batch(y * (1 + step), operator, cube * (1 + step)), step, 0.5))
        return losses, learner.replay

    (expected, _), (losses, replay) = steps("off"), steps("auto")
    assert losses == pytest.approx(expected, rel=5e-3)
    assert DEVICE == "cpu" or len(replay.recordings) == 1


def test_a_run_with_the_automatic_choices_learns_as_much(tmp_path):
    def score(device, out):
        small = {"framework.width": 8, "rank": 4, "widths": [8]}
        budget = {"steps": 30, "batch": 2, "patch": 16, "device": device, "out": tmp_path / out}
        return (
            ck.train("default", stages=2, options=small, bands=8, any_camera=True, **budget).history[-1].psnr
        )

    assert score(DEVICE, "found") == pytest.approx(score("cpu", "expected"), abs=0.5)


def test_calibrating_gives_the_same_camera_cube_and_score(exact_convolutions):
    mask, scene = ck.generate_mask(128, 128), measured(128).cubes[0].permute(1, 2, 0).numpy()
    frame = ck.simulate(scene, np.roll(mask, 1, 0), step=1.97)
    (expected,), (found,) = (
        ck.reconstruct(frame, mask, calibrate=True, score=True, stream=True, device=device, precision="fp32")
        for device in ("cpu", DEVICE)
    )
    assert found.camera.alignment == expected.camera.alignment != ck.Alignment()
    assert found.score == pytest.approx(expected.score, abs=0.05)
    assert distance(torch.from_numpy(found.cube), torch.from_numpy(expected.cube)) < 5e-3
