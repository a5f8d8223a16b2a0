"""Files that format version 1 wrote. They are never written again: every later release must open them."""

import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import cassikit as ck
from cassikit.benchmark.experiment import Experiment
from cassikit.benchmark.results import Results

V1 = Path(__file__).parent / "v1"


def test_spec():
    spec = ck.build(V1 / "spec.toml").spec
    assert (spec.stages, spec.bands, spec.framework.options["rank"]) == (2, 4, 3)


def test_camera():
    camera = ck.Camera.read(V1 / "camera.toml")
    assert (camera.wavelengths, camera.step, camera.direction) == ((450, 500, 550, 600), 1.5, "down")
    assert (camera.alignment.shift, str(camera.noise), camera.sensor.saturation) == (
        (0.25, 0),
        "shot:11",
        4095,
    )
    assert camera.frame_shape == (21, 16)


@pytest.mark.parametrize("name", ["kalman", "subspace", "pgduf"])
def test_weights_give_the_cube_that_they_gave(name):
    stored = np.load(V1 / "cubes.npz")
    operator = ck.SingleDisperser(stored["mask"], 4)
    cube = ck.load(V1 / f"{name}.safetensors")(torch.from_numpy(stored["frame"]), operator)
    expected = stored[name] if name in stored else np.load(V1 / f"{name}.npy")
    np.testing.assert_allclose(cube.detach(), expected, atol=1e-4)


def test_checkpoint_resumes(tmp_path, caplog):
    shutil.copytree(V1 / "checkpoints", tmp_path / "checkpoints")
    with caplog.at_level(logging.INFO, "cassikit"):
        run = ck.train(V1 / "spec.toml", bands=4, steps=4, patch=8, checkpoint_every=2, out=tmp_path)
    assert "resuming from step 2" in caplog.text
    assert run.history[-1].step == 4


def test_results_and_experiment():
    results = Results.model_validate_json((V1 / "results.json").read_text())
    assert [(row.method, len(row.scenes)) for row in results.results] == [("gap-tv", 1)]
    assert [variant.label for variant in Experiment.read(V1 / "experiment.toml", {}).lineup()] == [
        "gap-tv",
        "mine",
    ]


@pytest.mark.parametrize(
    "damage", [lambda content: content[:200], lambda content: content.replace(b'n\\":1', b'n\\":9')]
)
def test_damaged_and_future_weights_are_refused(tmp_path, damage):
    (tmp_path / "weights.safetensors").write_bytes(damage((V1 / "subspace.safetensors").read_bytes()))
    with pytest.raises(ck.CassiError, match=r"weights.safetensors.*(damaged|Upgrade)"):
        ck.load(tmp_path / "weights.safetensors")
