import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import cassikit as ck


@pytest.mark.parametrize(
    ("make", "geometry"),
    [
        (lambda: ck.build("gap-tv", stages=2), {"bands": 5, "step": 1, "direction": "up"}),
        (lambda: ck.build("default", stages=3, options={"widths": []}).eval(), {"bands": 9, "step": 1.5}),
        (lambda: ck.build("pgdudst", stages=1, bands=8), {"bands": 8}),
    ],
    ids=["gap-tv", "default", "pgdudst"],
)
@pytest.mark.slow
def test_onnxruntime_gives_the_cube_of_reconstruct(cli, make, geometry):
    method, mask = make(), ck.generate_mask(18, 22)
    ck.save_weights(method, "weights.safetensors")
    np.save("mask.npy", mask)
    flags = [word for key, value in geometry.items() for word in (f"--{key}", value)]
    result = cli(
        "export", "--weights", "weights.safetensors", "--mask", "mask.npy", *flags, "--out", "model.onnx"
    )
    assert result.status == 0, result.err

    operator = ck.SingleDisperser(mask, **geometry)
    frame = 3000 * operator(torch.rand(1, operator.bands, 18, 22))
    session = onnxruntime.InferenceSession("model.onnx")
    (cube,) = session.run(["cube"], {"frame": frame.numpy()})
    expected = ck.Runner(method, "cpu", "fp32")(frame, operator, unknown_units=True).numpy()
    assert np.abs(cube - expected).max() < 1e-3 * np.abs(expected).max()
    assert json.loads(session.get_modelmeta().custom_metadata_map["cassikit.spec"])["name"] == method.name
    assert str(Path(ck.__file__).parent).encode() not in Path("model.onnx").read_bytes()


class Branching(nn.Module):
    def forward(self, cube):
        return cube if cube.sum() > 0 else -cube


class Dithering(nn.Module):
    def forward(self, cube):
        return cube + torch.rand_like(cube)


@pytest.mark.parametrize(("denoiser", "message"), [(Branching, "cannot express"), (Dithering, "is off by")])
@pytest.mark.slow
def test_a_method_that_does_not_carry_over_leaves_an_earlier_file_whole(tmp_path, denoiser, message):
    (out := tmp_path / "model.onnx").write_text("earlier")
    with pytest.raises(ck.CassiError, match=message):
        ck.export(framework="gap", denoiser=denoiser, stages=1, mask=np.ones((8, 8)), bands=2, out=out)
    assert out.read_text() == "earlier"


@pytest.mark.slow
def test_the_model_takes_raw_frames_and_corrects_them_as_reconstruct_does(tmp_path):
    rng = np.random.default_rng(0)
    dark, gain = rng.uniform(90, 110, (16, 24)).astype("f4"), rng.uniform(0.7, 1.3, (16, 24)).astype("f4")
    sensor = ck.Sensor(dark, dark + 1000 * gain, rng.random((16, 24)) < 0.1, origin=(2, 3), black_level=5)
    camera = ck.Camera(ck.generate_mask(12, 12), (500, 550, 600), sensor=sensor)
    method = ck.build(framework="gap", denoiser="tv", stages=2, options={"gaussian_start": 0})
    ck.export(method, camera=camera, out=tmp_path / "model.onnx")
    raw = np.where(sensor.dead, 4000, ck.simulate(500 * rng.random((12, 12, 3)), camera=camera)).astype("f4")
    (cube,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["cube"], {"frame": raw[None]})
    expected = ck.reconstruct(raw, camera=camera, method=method)
    np.testing.assert_allclose(cube[0].transpose(1, 2, 0), expected, atol=1e-3 * expected.max())


def test_onnxruntime_keeps_no_telemetry(tmp_path, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    ck.write(tmp_path / "mask.npy", ck.generate_mask(8, 8))
    flags = ["--method", "gap-tv-standard", "--stages", "1", "--mask", "mask.npy", "--bands", "2"]
    command = [sys.executable, "-m", "cassikit", "export", *flags, "--out", "model.onnx"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert not list(tmp_path.rglob("*onnxruntime*"))
