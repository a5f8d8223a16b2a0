import json

import h5py
import numpy as np
import pytest
import scipy.io

import cassikit as ck
from cassikit.files.writers import WRITERS

CUBE = np.random.default_rng(0).random((9, 13, 3), np.float32)
MADE = {"camera": 'caméra {2}, "new"\nbands = 1', "method": "gap-tv", "weights": "", "version": "0.1.0"}


@pytest.mark.parametrize("suffix", WRITERS)
def test_it_comes_back_and_leaves_the_cube_alone(tmp_path, suffix):
    ck.write(path := tmp_path / f"a{suffix}", CUBE, [450, 500, 550], provenance=MADE)
    assert ck.read_provenance(path) == ({} if suffix == ".npy" else MADE)
    np.testing.assert_array_equal(ck.read(path), CUBE)
    ck.write(path, CUBE)
    assert ck.read_provenance(path) == {}


def test_other_programs_find_it(tmp_path):
    for suffix in ("mat", "h5"):
        ck.write(tmp_path / f"a.{suffix}", CUBE, provenance=MADE)
    assert json.loads(scipy.io.loadmat(tmp_path / "a.mat")["provenance"][0]) == MADE
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        assert json.loads(file.attrs["provenance"]) == MADE
        file.attrs["provenance"] = "Measured by Ada"
    assert ck.read_provenance(tmp_path / "a.h5") == {}


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("/home/ada/my lab/camera.toml", "camera.toml"),
        (r"C:\Users\Ada Byron\camera.toml", "camera.toml"),
        (r"\\server\ada\camera.toml", "camera.toml"),
        ("/home/ada/a.toml and ~/lab/b.mat:mask", "a.toml and b.mat:mask"),
        ("/home/ada/run/", "run/"),
        ("run/weights.safetensors", "run/weights.safetensors"),
        ("https://example.org/a/b, 1 / 2", "https://example.org/a/b, 1 / 2"),
    ],
)
def test_absolute_paths_stay_out(tmp_path, given, kept):
    ck.write(tmp_path / "a.npz", CUBE, provenance={"camera": given})
    assert ck.read_provenance(tmp_path / "a.npz") == {"camera": kept}
