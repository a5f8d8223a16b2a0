"""Compiling, with dynamo itself but a backend that generates no code."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import cassikit as ck
from cassikit.runtime import compilation
from cassikit.training import loop
from cassikit.training.batches import Batch
from cassikit.training.learner import Learner
from cassikit.training.plan import Plan
from cassikit.training.recipes import Recipe

CAMERA = ck.SingleDisperser(ck.generate_mask(8, 8), 4)
BATCH = Batch(CAMERA(torch.ones(1, 4, 8, 8)), CAMERA, torch.ones(1, 4, 8, 8))


class Small(nn.Module):
    def __init__(self, channels, *, slope: float = 0.0):
        super().__init__()
        self.conv, self.name = nn.Conv2d(channels, channels, 1), str(slope)

    def forward(self, cube):
        return self.conv(cube) * float(self.name)


def small(slope=1.0):
    return ck.build(framework="gap", denoiser=Small, stages=1, bands=4, options={"slope": slope})


@pytest.fixture
def backend(monkeypatch):
    """Counts the graphs that are compiled, and calls its `work` for each."""
    state, compile = SimpleNamespace(graphs=0, work=lambda: None), torch.compile

    def counting(graph, inputs):
        state.graphs += 1
        state.work()
        return graph

    monkeypatch.setattr(torch, "compile", lambda function, dynamic: compile(function, backend=counting))
    monkeypatch.setattr(compilation, "_missing", lambda device: "")
    yield state
    torch.compiler.reset()


@pytest.mark.slow
def test_a_method_is_compiled_however_many_came_before(backend, monkeypatch):
    monkeypatch.setattr(compilation, "MOST_VERSIONS", 2)
    with torch._dynamo.config.patch(recompile_limit=2):
        for slope in range(4):
            ck.Runner(small(slope), "cpu", "fp32", "on")(BATCH.frames, CAMERA)
    assert backend.graphs == 4


def test_a_failed_compilation_falls_back_with_one_warning(backend, caplog):
    backend.work, method = lambda: 1 / 0, small()
    expected, runner = method(BATCH.frames, CAMERA), ck.Runner(method, "cpu", "fp32", "on")
    for _ in range(2):
        torch.testing.assert_close(runner(BATCH.frames, CAMERA), expected)
    assert not runner.compiled
    assert caplog.text.count("without torch.compile, which failed") == 1
    assert "division by zero" in caplog.text
    learner = Learner(small(), Recipe.read("paper"), ck.Runtime("cpu", "fp32", "on"))
    assert learner.step(BATCH, 0, 0) > 0
    assert learner.compile == "off"


def test_narrow_scenes_are_not_compiled(backend):
    learner = Learner(small(), Recipe.read("fast"), ck.Runtime("cpu", "fp32", "on"))
    for width in (3, 5, 8):
        camera, cubes = ck.SingleDisperser(torch.ones(8, width), 4), torch.ones(1, 4, 8, width)
        learner.step(Batch(camera(cubes), camera, cubes), 0, 0)
        assert backend.graphs == (width == 8)


@pytest.mark.parametrize("step_seconds", [0.1, 5])
def test_the_budget_pays_for_steps_and_not_for_compiling(step_seconds, backend, monkeypatch):
    clock, sides = SimpleNamespace(now=0.0), iter([8, 12, 12, 12])

    def spend(seconds):
        clock.now += seconds

    def draw(rng, step, progress):
        spend(step_seconds)
        cubes = torch.ones(1, 4, 8, next(sides))
        camera = ck.SingleDisperser(cubes[0, 0], 4)
        return Batch(camera(cubes), camera, cubes)

    backend.work = lambda: spend(60)
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: clock.now))
    learner = Learner(small(), Recipe.read("fast"), ck.Runtime("cpu", "fp32", "on"))
    batches = SimpleNamespace(generator=np.random.default_rng, draw=draw)
    run = loop.Loop(learner, batches, None, None, Plan(steps=4), loop.Position(), None)
    for _ in range(4):
        run._step()
    assert backend.graphs == 2
    assert run.position.seconds == pytest.approx(2 * step_seconds)


@pytest.mark.parametrize("lacking", ["Triton", "capability 7", "C compiler", "Python.h", None])
def test_a_gpu_compiles_only_with_all_that_it_needs(lacking, monkeypatch, tmp_path, caplog):
    if lacking != "Python.h":
        (tmp_path / "Python.h").touch()
    programs = [] if lacking == "C compiler" else ["clang"]
    headers = SimpleNamespace(get_path=lambda _: tmp_path, get_config_var=lambda _: None)
    monkeypatch.setattr(compilation, "sysconfig", headers)
    monkeypatch.setattr(compilation, "shutil", SimpleNamespace(which=programs.__contains__))
    monkeypatch.setattr(compilation, "find_spec", lambda _: None if lacking == "Triton" else True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7 - (lacking == "capability 7"), 0))
    monkeypatch.setattr(nn.Module, "compile", lambda self, dynamic: None)
    gpu = torch.device("cuda")
    assert bool(compilation.Compilation(small(), "auto", gpu, long_job=True).modules) == (lacking is None)
    if lacking:
        assert lacking in caplog.text
        with pytest.raises(ck.CassiError, match=lacking):
            compilation.Compilation(small(), "on", gpu)
