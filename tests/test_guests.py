"""cassikit inside other people's programs and environments."""

import io
import json
import sys

import numpy as np
import pytest
import torch

import cassikit as ck

MASK = ck.generate_mask(16, 16)


@pytest.fixture
def frame(cli):
    np.save("mask.npy", MASK)
    return ck.simulate(np.random.default_rng(0).random((16, 16, 28)), MASK, out="y.npy")


@pytest.mark.parametrize("inherited", [{}, {"TORCHELASTIC_RUN_ID": "none", "LOCAL_RANK": "1"}])
def test_a_launchers_leftover_variables_change_nothing(cli, frame, monkeypatch, inherited):
    for name, value in ({"WORLD_SIZE": "2", "RANK": "1"} | inherited).items():
        monkeypatch.setenv(name, value)
    assert cli("reconstruct", "y.npy", "--mask", "mask.npy", "--out", "cube.npy").out == "cube.npy\n"
    assert len(ck.bench("gap-tv", stages=1, scenes=2, binning=16).results[0].scenes) == 2


def test_the_callers_model_keeps_its_mode(frame):
    model = ck.build("default", stages=1, options={"widths": []})
    model.network.groups[0].eval()
    modes, seen = [module.training for module in model.modules()], []
    model.register_forward_hook(lambda module, *_: seen.append(module.training))
    ck.Runner(model)(torch.from_numpy(frame)[None], ck.SingleDisperser(MASK))
    ck.reconstruct(frame, MASK, method=model)
    ck.bench(model, scenes=1, binning=16)
    assert [module.training for module in model.modules()] == modes
    assert seen and not any(seen)


def test_the_callers_random_state_is_kept(tmp_path, monkeypatch):
    seeded = []
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeded.append)
    state = torch.get_rng_state()
    ck.train("default", stages=1, options={"widths": []}, steps=1, patch=16, out=tmp_path, device="cpu")
    ck.bench("gap-tv", stages=1, scenes=1, binning=16, device="cpu")
    assert torch.equal(torch.get_rng_state(), state) and not seeded


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_a_narrow_code_page(cli, monkeypatch, encoding):
    def printed(*command):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), encoding))
            assert cli(*command).status == 0
        stream.seek(0)
        return stream.read()

    assert "lambda-net" in printed("list")
    text = printed("bench", "--method", "gap-tv", "--set", "name=λ²", "--scenes", 1, "--bin", 16, "--json")
    assert json.loads(text)["results"][0]["method"] == "λ²"


@pytest.mark.parametrize(
    ("target", "exhaust"),
    [("numpy.load", lambda: np.empty(2**60, "u1")), ("cassikit.Method.forward", lambda: torch.empty(2**58))],
    ids=["reading", "reconstructing"],
)
def test_running_out_of_memory_is_named(cli, frame, monkeypatch, target, exhaust):
    monkeypatch.setattr(target, lambda *_, **__: exhaust())
    result = cli("reconstruct", "y.npy", "--mask", "mask.npy", "--out", "cube.npy")
    assert result.status and "not enough memory" in result.err
