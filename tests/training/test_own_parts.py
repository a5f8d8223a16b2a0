"""Training with a user's own loss, recipe, callbacks, modules and operators."""

import sys
from typing import TYPE_CHECKING
from unittest.mock import MagicMock

import pytest
import torch
from torch import nn

import cassikit as ck

if TYPE_CHECKING:
    from torch.types import Number, Tensor

NAMED = {"method": None, "options": None, "steps": 2}
CAMERA = ck.SingleDisperser(ck.generate_mask(13, 21), 8)
Y = CAMERA(torch.rand(1, 8, 13, 21))


class Halving(nn.Module):
    """It needs sides that are a multiple of 4, and has arguments as other projects write them."""

    def __init__(self, dims=2, in_nc=3, out_nc=1, widths=(4,), act=nn.ReLU, bias: bool = None):  # noqa: RUF013
        super().__init__()
        width = min(widths + (8,))  # noqa: RUF005
        self.down, self.up = nn.Conv2d(in_nc, width, 4, 4), nn.ConvTranspose2d(width, out_nc, 4, 4)
        self.norm = nn.Sequential(nn.BatchNorm2d(width), act())

    def forward(self, image):
        return image + 0.01 * self.up(self.norm(self.down(image)))


class EndToEnd(nn.Module):
    def __init__(self, bands, size=3):
        super().__init__()
        self.conv = nn.Conv2d(bands, bands, size, padding="same")

    def forward(self, y, operator):
        return self.conv(operator.adjoint(y))


class Projections(ck.Framework):
    def __init__(self, make_denoiser, bands, stages):
        super().__init__()
        self.denoiser, self.stages = make_denoiser(bands), stages

    def forward(self, y, operator):
        cube = 0 * operator.adjoint(y)
        for _ in range(self.stages):
            cube, _ = self.denoiser(cube + operator.adjoint(operator.solve(y - operator(cube), 0.01)))
        return cube


def test_the_loss_is_what_is_learned_and_each_step_is_an_event(train):
    def brightness(estimate, truth):
        assert estimate.dtype == truth.dtype and estimate.shape == truth.shape
        return (estimate - 3).square().mean((1, 2, 3))

    events = []
    run = train(
        EndToEnd, options={}, stages=None, loss=brightness, callbacks=[events.append], steps=60, rate=0.05
    )
    assert [event.step for event in events] == list(range(1, 61))
    assert events[-1].loss < events[0].loss / 2
    assert [event.psnr for event in events] == [None] * 59 + [run.history[0].psnr]
    assert run.method.card["recipe"]["loss"] == "brightness"
    with pytest.raises(ck.CassiError, match="different loss"):
        train(EndToEnd, options={}, stages=None, loss="l1", steps=60, rate=0.05)


def test_a_loss_without_a_gradient_is_explained(train):
    with pytest.raises(ck.CassiError, match="gives no gradient"):
        train(loss=lambda estimate, truth: (estimate - truth).abs().mean().item())


def test_a_copied_recipe_trains_alike_until_it_is_changed(train, cli, tmp_path):
    (file := tmp_path / "mine.toml").write_text(cli("recipe", "fast").out)
    ours, copied = train(steps=2), train(steps=2, recipe=file, out=tmp_path / "copied")
    torch.testing.assert_close(ours.method.state_dict(), copied.method.state_dict(), atol=0, rtol=0)
    file.write_text(file.read_text().replace('"soap"', '"adam"'))
    with pytest.raises(ck.CassiError, match="different recipe"):
        train(steps=2, recipe=file, out=tmp_path / "copied")


def test_wandb_gets_each_step_and_no_file_names(train, scenes, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", wandb := MagicMock(__spec__="stand-in"))
    train(steps=2, log="wandb")
    first, last = wandb.init.return_value.__enter__.return_value.log.call_args_list
    assert (first.kwargs, last.kwargs) == ({"step": 1}, {"step": 2})
    assert "training/loss" in first.args[0] and "validation/sam" in last.args[0]
    assert str(scenes) not in str(wandb.init.call_args.kwargs["config"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("denoiser", "options"),
    [(Halving, {"widths": [6]}), (Halving(2, 8, 8, (6,)), {})],
    ids=["class", "instance"],
)
def test_a_borrowed_denoiser_is_padded_trained_and_loaded(train, denoiser, options):
    run = train(**NAMED | {"options": options}, denoiser=denoiser)
    assert [stage.module.down.weight.shape[:2] for stage in run.method.network.denoisers] == [(6, 8)] * 2
    assert all(stage.module.norm[0].num_batches_tracked == 2 for stage in run.method.network.denoisers)
    torch.testing.assert_close(ck.load(run.weights, denoiser=denoiser)(Y, CAMERA), run.method(Y, CAMERA))
    with pytest.raises(ck.CassiError, match=r"pass the class: ck.load\(denoiser=Halving, weights="):
        ck.load(run.weights)


def test_a_denoisers_annotations_may_be_for_type_checkers_alone():
    class Scaled(nn.Module):
        def __init__(self, channels: Number, *, factor: float = 1) -> None:
            super().__init__()
            self.factor = factor

        def forward(self, cube: Tensor) -> Tensor:
            return self.factor * cube

    operator = ck.SingleDisperser(ck.generate_mask(8, 8))
    method = ck.build(framework="gap", denoiser=Scaled, stages=1, options={"denoiser.factor": 0})
    assert not method(operator(torch.ones(1, 28, 8, 8)), operator).any()


def test_a_denoiser_that_takes_any_size_is_not_padded():
    model = ck.build(denoiser=lambda channels: nn.Conv2d(channels, channels, 3, padding=1), stages=1, bands=8)
    cube, (denoiser,) = torch.rand(1, 8, 5, 7), model.network.denoisers
    assert torch.equal(denoiser(cube)[0], denoiser.module(cube))


def test_an_end_to_end_class_is_built_trained_and_loaded(train):
    assert ck.build(EndToEnd, bands=8, options={"size": 5}).network.module.conv.kernel_size == (5, 5)
    run = train(**NAMED | {"method": EndToEnd, "options": {"size": 1}}, stages=None)
    torch.testing.assert_close(ck.load(EndToEnd, weights=run.weights)(Y, CAMERA), run.method(Y, CAMERA))
    with pytest.raises(ck.CassiError, match=r"ck.load\(method=EndToEnd, weights="):
        ck.load(run.weights)


def test_a_built_model_ends_with_the_trained_weights_and_keeps_frozen_ones(train):
    model = ck.build(EndToEnd, bands=8).eval()
    conv = model.network.module.conv
    weight, bias = conv.weight.clone(), conv.bias.requires_grad_(False).clone()
    run = train(**NAMED | {"method": model}, stages=None)
    torch.testing.assert_close(model.state_dict(), run.method.state_dict())
    assert not torch.equal(conv.weight, weight) and torch.allclose(conv.bias, bias) and not model.training


class Mirrored(ck.Operator):
    def forward(self, cube):
        return (self.masks * cube).sum(1).flip(1)

    def gram_diagonal(self, weights=None):
        return (self.masks.square() * (1 if weights is None else weights)).sum(1).flip(1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Mirrored(torch.rand(8, 20, 24), 8),
        lambda: ck.Stack(CAMERA, ck.Operator(torch.ones(13, 21), 8)),
        lambda: ck.get_registry().get("operator", "dual-disperser")(torch.rand(24, 40), 8),
    ],
    ids=["a user's", "stack", "dual"],
)
def test_training_takes_any_operator(train, make):
    seen, operator = [], make()

    class Spy(EndToEnd):
        def forward(self, y, camera):
            seen.append((type(camera), camera.scene_shape[1]))
            return super().forward(y, camera)

    run = train(**NAMED | {"method": Spy}, stages=None, bands=None, camera=operator, noise="shot:11")
    assert set(seen) == {(type(operator), operator.scene_shape[1])}
    assert run.history[-1].loss > 0


def test_a_head_start_gives_any_framework_the_gaussian_start_and_every_stage(train):
    parts = {"framework": Projections, "denoiser": Halving, "stages": 3, "options": {"head_start": True}}
    model, given = ck.build(**parts, bands=8, method=None).eval(), []
    model.network.denoiser.denoiser.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0]))
    level = torch.ones(1, 1, 1)
    stages = model(Y, CAMERA, level, every_stage=True)
    torch.testing.assert_close(given[0], ck.layers.gaussian_estimate(*model.prepare(Y, CAMERA), 30))
    assert len(stages) == 3 and torch.equal(stages[-1], model(Y, CAMERA, level))
    scored = []
    train(**NAMED | parts, loss=lambda estimate, truth: scored.append(1) or estimate.abs().mean())
    assert len(scored) == 2 * 3


@pytest.mark.parametrize("framework", ["gap", "admm", "dauf", "pgduf"])
def test_a_head_start_suits_the_built_in_frameworks(framework):
    cube = torch.from_numpy(ck.generate_scene(13, 21, CAMERA.wavelengths, 0))[None]
    model = ck.build(framework=framework, denoiser=Halving, stages=1, bands=8, options={"head_start": True})
    assert (model(CAMERA(cube), CAMERA) - cube).norm() < 0.4 * cube.norm()


def test_a_head_start_that_cannot_be_given_is_refused():
    with pytest.raises(ck.CassiError, match="is for a framework"):
        ck.build("mst", options={"head_start": True})
    with pytest.raises(ck.CassiError, match="sees the cube"):
        ck.build(framework="subspace", denoiser="unet", options={"head_start": True})(Y, CAMERA)


def test_the_sparsity_loss_reaches_the_map_that_picks_patches():
    model = ck.build("cst-s", bands=8)
    model.supervised(Y, CAMERA, torch.rand(1, 8, 13, 21), None)[1].backward()
    assert model.network.coarse[-1].out.weight.grad.flatten(1).any(1).tolist() == [False] * 8 + [True]
