import json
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
        (lambda: ck.build(framework="kalman", denoiser="unet", stages=1), {"bands": 9, "step": 1.5}),
        (lambda: ck.build("pgdudst", stages=1, bands=8), {"bands": 8}),
    ],
    ids=["gap-tv", "kalman", "pgdudst"],
)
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
def test_a_method_that_does_not_carry_over_leaves_an_earlier_file_whole(tmp_path, denoiser, message):
    (out := tmp_path / "model.onnx").write_text("earlier")
    with pytest.raises(ck.CassiError, match=message):
        ck.export(framework="gap", denoiser=denoiser, stages=1, mask=np.ones((8, 8)), bands=2, out=out)
    assert out.read_text() == "earlier"


def test_the_mask_is_never_overwritten(cli):
    np.save("mask.npy", np.ones((8, 8)))
    assert "overwrite" in cli("export", "--method", "gap-tv", "--mask", "mask.npy", "--out", "mask.npy").err
