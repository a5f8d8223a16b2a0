"""The shipped methods as users run them: in any units, direction, precision and tiling."""

import pytest
import torch

import cassikit as ck
from cassikit.metrics import psnr
from cassikit.operators.wavelengths import default_wavelengths
from cassikit.runtime import tiles

SHIPPED = ["default", "pgdudst", "gap-tv"]


def scene(height, width, bands=28):
    return torch.from_numpy(ck.generate_scene(height, width, default_wavelengths(bands), 5))[None]


@pytest.fixture(scope="module")
def small():
    cube, operator = scene(40, 72), ck.SingleDisperser(ck.generate_mask(40, 72))
    return cube, operator, operator(cube)


@pytest.mark.parametrize("name", SHIPPED)
def test_the_cube_has_the_frames_units(name, small):
    _, operator, y = small
    run = ck.Runner(ck.load(name), precision="fp32")
    cube = run(y, operator)
    assert (operator(cube) - y).norm() < 0.08 * y.norm()
    for factor in (1e-12, 1000, 1e20):
        torch.testing.assert_close(run(y * factor, operator) / factor, cube, atol=5e-3, rtol=0)
    torch.testing.assert_close(run(y, ck.SingleDisperser(operator.mask * 255)) * 255, cube, atol=5e-3, rtol=0)
    assert not run(y * 0, operator).any()


@pytest.mark.parametrize("name", SHIPPED)
def test_frames_in_a_batch_do_not_affect_each_other(name, small):
    cube, operator, y = small
    run = ck.Runner(ck.load(name), precision="fp32")
    both = run(torch.cat([y, 50 * operator(cube.flip(2))]), operator)
    torch.testing.assert_close(both[:1], run(y, operator), atol=5e-3, rtol=0)


@pytest.mark.parametrize(
    ("direction", "turn"),
    [("left", lambda x: x.flip(-1)), ("down", lambda x: x.mT), ("up", lambda x: x.flip(-1).mT)],
)
def test_every_direction_gives_the_same_cube(direction, turn, small):
    cube, operator, y = small
    method, turned = ck.load("default"), ck.SingleDisperser(turn(operator.mask), direction=direction)
    torch.testing.assert_close(
        method(turned(turn(cube)), turned), turn(method(y, operator)), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("name", SHIPPED)
def test_dead_pixels_are_not_read_and_cost_little(name, small):
    cube, operator, y = small
    valid = torch.rand(operator.frame_shape) > 0.02
    run, holed = ck.Runner(ck.load(name), precision="fp32"), ck.SingleDisperser(operator.mask, valid=valid)
    estimate = run(torch.where(valid, y, 1e6), holed)
    assert torch.equal(estimate, run(y, holed))
    assert psnr(estimate[0], cube[0]) > psnr(run(y, operator)[0], cube[0]) - 1


@pytest.mark.parametrize("rows", [49, 100, 131])
def test_strips_cover_every_row_once(rows):
    operator = ck.SingleDisperser(torch.rand(rows, 9), 3)
    y = torch.rand(1, *operator.frame_shape)
    stitched = tiles.reconstruct_in_strips(lambda frame, camera: camera.adjoint(frame), y, operator, 48)
    torch.testing.assert_close(stitched, operator.adjoint(y))


def test_a_small_memory_budget_makes_strips_that_lose_nothing(monkeypatch):
    cube, operator = scene(256, 200), ck.SingleDisperser(ck.generate_mask(256, 200), direction="down")
    run = ck.Runner(ck.load("default"))
    whole = run(operator(cube), operator)
    monkeypatch.setattr(tiles, "MEMORY_BUDGET", 1)
    tiled = run(operator(cube), operator)
    assert not torch.equal(tiled, whole)
    assert psnr(tiled[0], cube[0]) > psnr(whole[0], cube[0]) - 0.1


@pytest.mark.parametrize(("name", "chosen"), [("default", "bf16"), ("pgdudst", "fp32"), ("gap-tv", "fp32")])
def test_where_bf16_is_faster_it_is_chosen_only_if_it_costs_nothing(name, chosen, monkeypatch):
    monkeypatch.setattr("cassikit.runtime.device._bf16_is_faster", lambda device: True)
    cube, operator = scene(96, 128), ck.SingleDisperser(ck.generate_mask(96, 128))
    exact, auto = (ck.Runner(ck.load(name), precision=precision) for precision in ("fp32", "auto"))
    assert auto.precision == chosen
    exact_cube, auto_cube = (run(operator(cube), operator)[0] for run in (exact, auto))
    assert torch.equal(exact_cube, auto_cube) == (chosen == "fp32")
    assert psnr(auto_cube, cube[0]) > psnr(exact_cube, cube[0]) - 0.02


@pytest.mark.slow
def test_compiling_gives_the_same_cube(small):
    _, operator, y = small
    method = ck.build("default", stages=1, options={"widths": []})
    eager = ck.Runner(method, precision="fp32", compile="off")(y, operator)
    runner = ck.Runner(method, precision="fp32", compile="on")
    assert runner.compiled
    torch.testing.assert_close(runner(y, operator), eager, atol=1e-4, rtol=1e-4)


def test_each_stage_can_be_seen_and_the_last_is_the_best(small):
    cube, operator, y = small
    method = ck.load("default")
    stages = method(y, operator, every_stage=True).detach()
    assert len(stages) == method.spec.stages
    assert torch.equal(stages[-1], method(y, operator))
    assert psnr(stages[-1, 0], cube[0]) > psnr(stages[0, 0], cube[0]) + 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"device": "gpu"}, "--device gpu"),
        ({"precision": "fp16"}, "Unknown precision"),
        ({"compile": "yes"}, "compile mode"),
    ],
)
def test_mistakes_are_explained(arguments, message):
    with pytest.raises(ck.CassiError, match=message):
        ck.Runner(ck.load("gap-tv"), **arguments)


def test_weights_for_another_band_count_are_refused():
    operator = ck.SingleDisperser(torch.rand(8, 8), bands=31)
    with pytest.raises(ck.CassiError, match="built for 28 bands, not 31"):
        ck.load("pgdudst")(torch.rand(1, *operator.frame_shape), operator)
