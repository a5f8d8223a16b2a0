"""The baseline networks: against what their authors' code gives, and on cameras that it cannot take.

`baselines.toml` and `baselines.json` come from the authors' code alone, and each says how it was made.
"""

import itertools
import json
import tomllib
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

import cassikit as ck
from cassikit_endtoend.cst import HashedAttention

MANIFESTS = tomllib.loads(Path(__file__).with_name("baselines.toml").read_text("utf-8"))
RECORDED = json.loads(Path(__file__).with_name("baselines.json").read_text("utf-8"))
#: The scene's size, and the checkpoint's stage count. Much of the authors' code takes a side of 256 alone.
CASES = {
    "lrdun": (256, 256, 2),
    "gap-net": (16, 256, 9),
    "admm-net": (16, 256, 9),
    "dgsmp": (32, 32, 4),
    "dauhst": (256, 256, 2),
    "lambda-net": (32, 256, None),
    "tsa-net": (256, 256, None),
    "hdnet": (32, 32, None),
    "mst": (256, 256, None),
    "mst-m": (256, 256, None),
    "mst-s": (256, 256, None),
    "mst++": (36, 36, 3),
    "cst": (64, 64, None),
    "cst-l": (128, 128, None),
    "cst-m": (128, 128, None),
    "cst-s": (128, 128, None),
    "rdluf-mixs2": (16, 32, 5),
    "rdluf-mixs2 unshared 3": (16, 32, 3),
    "rdluf-mixs2 unshared 4": (16, 32, 4),
    "rdluf-mixs2 real": (16, 32, 3),
}
#: What the tensors do not show.
TOLD = {
    "lrdun": {"trained_for": "simulation"},
    "rdluf-mixs2": {"trained_for": "simulation", "stages": 5},
    "rdluf-mixs2 unshared 3": {"trained_for": "simulation"},
    "rdluf-mixs2 unshared 4": {"trained_for": "simulation"},
    "rdluf-mixs2 real": {"trained_for": "real", "stages": 3, "options": {"rescale": False}},
}
SMALL = {"hdnet": {"blocks": 1}, "cst": {"depths": [2, 1, 1]}, "mst-s": {"depths": [1, 1, 1]}}


def checkpoint(case):
    """Tensors with the authors' names and shapes. Each depends on its name, so a wrong renaming shows."""
    gain = 2.2 if case in ("lambda-net", "tsa-net") else 1.0
    tensors = {}
    for pattern, shape in MANIFESTS[case.removesuffix(" real")].items():
        for parts in itertools.product(*(part.split("|") for part in pattern.split("."))):
            name = ".".join(parts).replace("/", ".")
            noise = torch.tensor(np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape))
            if noise.ndim > 1:
                noise *= gain / noise[0].numel() ** 0.5
            else:
                centre = 0.1 if name.endswith("GD.r") else name.endswith(("weight", "running_var"))
                noise = centre + noise / (1e4 if name == "eta_Es" else 20)
            tensors[name] = noise.float()
    return tensors


def scene(case):
    """A cube and its mask. CST sorts its pixels, and in single precision rounding could swap two of them."""
    height, width, _ = CASES[case]
    random, dtype = np.random.RandomState(0), torch.double if case.startswith("cst") else torch.float
    mask = torch.from_numpy(random.uniform(0.1, 1, (height, width))).to(dtype)
    return torch.from_numpy(random.rand(1, 28, height, width)).to(dtype), mask


def samples(cube):
    return cube.flatten()[np.random.RandomState(1).randint(cube.numel(), size=12)]


@pytest.fixture
def saved(tmp_path):
    def save(case):
        torch.save(checkpoint(case), tmp_path / "model.pth")
        return tmp_path / "model.pth"

    yield save
    (tmp_path / "model.pth").unlink()


def test_every_importer_has_a_case():
    specs = [ck.Spec.read(ck.get_registry().get("method", case.split()[0])) for case in CASES]
    assert set(ck.get_registry().names("importer")) <= {
        n for spec in specs for n in spec.component_names.values()
    }


@pytest.mark.parametrize("name", RECORDED["parameters"])
def test_parameter_count(name):
    assert sum(p.numel() for p in ck.build(name).parameters()) == RECORDED["parameters"][name]


@pytest.mark.parametrize("case", CASES)
@torch.no_grad()
@pytest.mark.slow
def test_an_import_gives_the_authors_output(saved, case):
    cube, mask = scene(case)
    operator = ck.SingleDisperser(mask)
    method = ck.import_weights(saved(case), case.split()[0], operator=operator, **TOLD.get(case, {}))
    method.to(cube.dtype)
    assert method.spec.stages == CASES[case][2]
    expected = np.array(RECORDED["outputs"][case])
    assert samples(method(operator(cube), operator)).numpy() == pytest.approx(
        expected, abs=5e-5 * abs(expected).max()
    )


@pytest.mark.parametrize(
    ("case", "flags", "needed"),
    [
        ("rdluf-mixs2", [], ["--stages", "--trained-for"]),
        ("rdluf-mixs2", ["--trained-for", "simulation"], ["--stages"]),
        ("rdluf-mixs2", ["--stages", 3], ["--trained-for"]),
        ("rdluf-mixs2 unshared 3", [], ["--trained-for"]),
        ("lrdun", [], ["--trained-for"]),
    ],
)
def test_what_the_tensors_do_not_show_is_never_guessed(cli, saved, case, flags, needed):
    result = cli(
        "weights", "import", saved(case), "--method", case.split()[0], "--out", "w.safetensors", *flags
    )
    assert result.status == 1 and not Path("w.safetensors").exists()
    assert [flag for flag in ("--stages", "--trained-for") if flag in result.err] == needed


def test_unshared_stages_are_not_stretched_to_another_count(saved):
    with pytest.raises(ck.CassiError, match="does not fit"):
        ck.import_weights(saved("rdluf-mixs2 unshared 3"), "rdluf-mixs2", stages=5, trained_for="simulation")


def test_rdlufs_real_weights_give_the_authors_cube_in_the_frames_units(cli, saved):
    flags = "--method", "rdluf-mixs2", "--stages", 3, "--trained-for", "real", "--out", "w.safetensors"
    assert cli("weights", "import", saved("rdluf-mixs2 real"), *flags).status == 0
    cube, mask = scene("rdluf-mixs2 real")
    operator = ck.SingleDisperser(mask)
    frames = torch.cat([operator(cube), 4095 * operator(cube)])
    dim, bright = ck.Runner(ck.load("w.safetensors"))(frames, operator, unknown_units=True)
    expected, found = np.array(RECORDED["outputs"]["rdluf-mixs2 real"]), samples(dim).numpy()
    assert found * np.linalg.norm(expected) / np.linalg.norm(found) == pytest.approx(
        expected, abs=1e-4 * abs(expected).max()
    )
    torch.testing.assert_close(bright / 4095, dim, atol=1e-4, rtol=0)
    best_gain = np.linalg.lstsq(operator(dim[None]).reshape(-1, 1), frames[0].flatten())[0]
    assert best_gain == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    "name", sorted(RECORDED["parameters"].keys() - {"admm-net", "mst", "mst-m", "cst-l", "cst-m"})
)
def test_it_runs_and_trains_on_any_camera(name, monkeypatch):
    method = ck.build(name, bands=5, stages=CASES[name][2] and 2, options=SMALL.get(name)).eval()
    for camera in (
        ck.SingleDisperser(torch.rand(5, 19, 13), 5, step=1.5, direction="up", frame_shape=(23, 13)),
        ck.Operator(torch.rand(3, 2), 5),
        ck.SingleDisperser(torch.rand(2, 1, 31, 37), 5, step=3, wrap=True),
    ):
        cube = torch.rand(2, 5, *camera.scene_shape)
        with torch.no_grad():
            assert method(camera(cube), camera).shape == cube.shape
    # CST sorts its pixels into buckets, and rounding could move one. So the two paths share one sorting.
    sort, buckets = HashedAttention._buckets, []
    with monkeypatch.context() as patch:
        patch.setattr(HashedAttention, "_buckets", lambda *given: buckets.append(sort(*given)) or buckets[-1])
        with torch.no_grad():
            fast = method(camera(cube), camera)
        patch.setattr(HashedAttention, "_buckets", lambda *_: buckets.pop(0))
        estimate = method(camera(cube), camera)
    assert (fast - estimate).abs().max() < 1e-4
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        assert (method(camera(cube), camera) - fast).abs().mean() < 0.1 * fast.abs().mean()
    (estimate - cube).square().mean().backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in method.parameters())


@torch.no_grad()
def test_cst_is_seeded():
    operator = ck.SingleDisperser(torch.rand(16, 16), 4)
    y = operator(torch.rand(1, 4, 16, 16))
    first, same, other = (ck.build("cst-s", bands=4, options={"seed": seed}).eval() for seed in (0, 0, 1))
    same.load_state_dict(first.state_dict())
    other.load_state_dict(first.state_dict())
    assert torch.equal(first(y, operator), same(y, operator))
    assert not torch.equal(first(y, operator), other(y, operator))
