"""What decides whether recorded work may be used again. Replaying itself is tested in `test_cuda.py`."""

import pytest
import torch

import cassikit as ck
from cassikit.runtime.replay import _copies, _kind, _tensors, can_replay
from cassikit_default.unet import UNet

GPU = torch.device("cuda")


def camera(**changes):
    return ck.SingleDisperser(torch.rand(8, 8), **{"bands": 4} | changes)


def test_cameras_that_differ_in_values_alone_are_of_one_kind():
    assert _kind([camera(gain=[1, 2, 3, 4])]) == _kind([camera(gain=[4, 3, 2, 1])])


def test_all_else_about_a_camera_makes_another_kind():
    cameras = [
        camera(),
        camera(step=1),
        camera(shifts=[0, 1, 3, 6]),
        camera(shifts=[0, 1.5, 3, 6]),
        camera(direction="left"),
        camera(wrap=True),
        camera(gain=[1, 1, 1, 1]),
        camera(wavelengths=[500, 510, 520, 530]),
        camera(valid=torch.ones(8, 14)),
        camera(frame_shape=(8, 12)),
        camera().replace(lamp_known=True),
        ck.Stack(camera(), camera()),
        ck.Stack(camera(), camera(step=1)),
    ]
    assert len({_kind([each]) for each in cameras}) == len(cameras)


def test_a_copy_takes_on_the_values_of_any_camera_of_its_kind():
    first, second = (ck.Stack(camera(gain=torch.rand(4)), camera()) for _ in range(2))
    cube, (copy,) = torch.rand(1, 4, 8, 8), _copies([first])
    before = first(cube)
    for place, tensor in zip(_tensors([copy]), _tensors([second]), strict=True):
        place.copy_(tensor)
    assert torch.equal(copy(cube), second(cube)) and torch.equal(first(cube), before)


@pytest.mark.parametrize("name", ["default", "pgdudst", "rdluf-mixs2"])
def test_our_networks_are_replayed_on_a_gpu_alone(name):
    method = ck.build(name, stages=1)
    assert can_replay(method, GPU) and not can_replay(method, torch.device("cpu"))


def test_a_subclass_or_a_borrowed_module_is_not_replayed():
    class Changed(UNet):
        pass

    for denoiser in (Changed, torch.nn.Conv2d(64, 64, 1)):
        assert not can_replay(ck.build(framework="adaptive", denoiser=denoiser, stages=1), GPU)
