"""What a GPU would do, shown on the CPU: TF32, copies, waits and a lack of float64."""

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import cassikit as ck
from cassikit import kernels
from cassikit.layers import gaussian_estimate
from cassikit.operators.rows import row_solver
from cassikit.runtime import distributed
from cassikit.runtime.device import pick_device
from cassikit.training.batches import Batch, Batches
from cassikit.training.cameras import Cameras
from cassikit.training.learner import Learner
from cassikit.training.patches import Patches
from cassikit.training.recipes import Recipe
from cassikit.training.soap import Soap
from cassikit.training.store import Pool, store_scene

META, MATMUL = torch.device("meta"), torch.backends.cuda.matmul
TINY = {"framework.width": 8, "rank": 4, "widths": [8]}


class TensorCores(TorchDispatchMode):
    """Cuts the factors of matrix products to 10 bits while TF32 is on."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket.__name__ in ("mm", "bmm", "matmul") and MATMUL.fp32_precision == "tf32":
            args = [(factor.view(torch.int32) & -(2**13)).view(torch.float32) for factor in args]
        return func(*args, **kwargs or {})


class Accelerator(TorchFunctionMode):
    """Has the meta device stand for a GPU with no float64, and counts copies to it and waits for it."""

    copies = waits = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, there = func.__name__, bool(args) and getattr(args[0], "is_meta", False)
        if there and name in ("__bool__", "__float__", "item", "tolist", "cpu"):
            self.waits += 1
            return func(torch.ones_like(args[0], device="cpu"))
        result = func(*args, **kwargs or {})
        if getattr(result, "is_meta", False):
            assert result.dtype != torch.float64
            self.copies += name in ("new_tensor", "tensor") or (name == "to" and not there)
        return result


@pytest.fixture
def tf32():
    before = MATMUL.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision
    yield lambda: torch.set_float32_matmul_precision("high")
    torch.set_float32_matmul_precision("highest")
    MATMUL.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision = before


def solve_rows(y, operator, cube):
    prior = cube[:, :4], cube[:, 4], y * 0 + 1e-4, torch.rand(8, 1, 4), torch.rand(4)
    solve = row_solver(cube[:, :1] * 0 + 1, *prior, 2)
    return solve(y)


def start(y, operator, cube):
    return gaussian_estimate(y, operator, 5)


def reconstruct(y, operator, cube):
    return ck.Runner(ck.build("default", stages=1, options=TINY), "cpu", "fp32")(y, operator)


def learn(y, operator, cube):
    learner = Learner(
        ck.build("default", stages=1, options=TINY), Recipe.read("fast"), ck.Runtime("cpu", "fp32")
    )
    learner.step(Batch(y, operator, cube), 10, 0.5)
    return learner.parameters


@pytest.mark.parametrize("work", [solve_rows, start, reconstruct, learn])
def test_tf32_changes_no_result_and_stays_on(work, tf32):
    operator, cube = ck.SingleDisperser(torch.rand(8, 16), 8), torch.rand(1, 8, 8, 16)

    def result():
        torch.manual_seed(0)
        with kernels.disabled(), TensorCores():
            return work(operator(cube), operator, cube)

    exact = result()
    tf32()
    torch.testing.assert_close(result(), exact, atol=0, rtol=0)
    assert MATMUL.allow_tf32 and torch.get_float32_matmul_precision() == "high"


def test_the_gaussian_start_seldom_copies_or_waits(monkeypatch):
    autocast = torch.autocast
    monkeypatch.setattr(torch, "autocast", lambda _, enabled: autocast("cpu", enabled=enabled))
    operator = ck.SingleDisperser(torch.rand(16, 16), 8).to(META)
    with Accelerator() as device:
        gaussian_estimate(torch.empty(1, 16, 30, device=META), operator, 16)
    assert (device.copies, device.waits) == (2, 0)


@pytest.mark.parametrize("own_mask", [False, True])
def test_a_training_batch_takes_three_copies_and_no_wait(own_mask, tmp_path):
    camera = ck.SingleDisperser(torch.rand(64, 64), 8)
    scene = store_scene(tmp_path, "scene", [], lambda: np.ones((8, 64, 64), np.float32))
    patches = Patches([Pool([scene])], camera.wavelengths, True, True, META)
    recipe = Recipe.read("fast").model_copy(update={"batch": 8, "patch": 16})
    with Accelerator() as device:
        cameras = Cameras(camera.to(META), None, own_mask, False)
        batches = Batches(patches, cameras, recipe, ck.build("default", stages=1, options=TINY), 0, 0)
        device.copies = device.waits = 0
        assert batches.draw(batches.generator(0), 0, 0).frames.is_meta
    assert (device.copies, device.waits) == (3, 0)


def test_soap_needs_no_float64_on_the_device():
    weight = torch.ones(3, 4, device=META, requires_grad=True)
    weight.grad = torch.ones_like(weight)
    with Accelerator():
        Soap([weight], 0.1).step()


def test_the_fractional_solve_and_the_held_out_score_need_none():
    operator = ck.SingleDisperser(torch.rand(8, 8), 3, step=1.5).to(META)
    y = torch.empty(1, *operator.frame_shape, device=META)
    with Accelerator():
        assert operator.solve(y).is_meta
        ck.held_out_score(lambda frame, camera: camera.adjoint(frame), y, operator)


def test_listed_shifts_are_float64_only_where_the_device_has_it():
    assert ck.Dispersion([0, 0.1]).to("cpu").shifts[1].item() == 0.1
    with Accelerator():
        assert ck.Dispersion([0, 0.1]).to(META).shifts.is_meta


@pytest.fixture
def second_of_two(monkeypatch):
    """The second of two processes, on a machine with one GPU."""
    for name, value in {"WORLD_SIZE": "2", "RANK": "1", "LOCAL_RANK": "1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with ck.share_work():
        yield


def test_more_processes_than_gpus_are_explained(second_of_two):
    with pytest.raises(ck.CassiError, match="More processes were started than the 1 GPUs"):
        pick_device()


@pytest.mark.parametrize(("has_nccl", "backend"), [(True, "cpu:gloo,cuda:nccl"), (False, "gloo")])
def test_nccl_is_asked_for_only_where_it_exists(has_nccl, backend, second_of_two, monkeypatch):
    asked = []
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: has_nccl)
    monkeypatch.setattr(torch.distributed, "init_process_group", asked.append)
    monkeypatch.setattr(distributed.atexit, "register", lambda _: None)
    distributed.join()
    assert asked == [backend]
