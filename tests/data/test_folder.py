import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.io import savemat

import cassikit as ck
from cassikit.data.folder import find_scenes
from cassikit.data.scale import on_one_scale
from cassikit.operators.wavelengths import FIELD_WAVELENGTHS

CAVE_256 = {
    "chart_and_stuffed_toy": (0.14905, 153132.5, 2.1110),
    "flowers": (0.06309, 65263.3, 2.8948),
    "oil_painting": (0.10429, 108023.3, 2.5456),
    "superballs": (0.04326, 44821.3, 4.5629),
    "thread_spools": (0.07083, 72804.2, 0.8306),
}


def write_bands(folder, count=31):
    """Band b has the value b / 255 all over."""
    folder.mkdir(parents=True)
    for band in range(count):
        Image.fromarray(np.full((6, 8), band, np.uint8)).save(folder / f"band_{band + 1}.png")


@pytest.mark.slow
def test_cave_256_gives_the_protocols_check_values(data):
    operator = ck.SingleDisperser(ck.read(data / "masks/simulation_256.mat"))
    scenes = find_scenes(data / "cave/test")
    assert [scene.name for scene in scenes] == list(CAVE_256)
    for scene in scenes:
        cube = torch.from_numpy(scene.load(FIELD_WAVELENGTHS, 2))
        y = operator(cube[None])[0]
        mean, total, pixel = CAVE_256[scene.name]
        assert cube.mean() == pytest.approx(mean, abs=1e-5)
        assert y.double().sum() == pytest.approx(total, abs=0.1)
        assert y[128, 150] == pytest.approx(pixel, abs=1e-4)


def test_a_folder_as_people_keep_it(tmp_path):
    cube = np.zeros((12, 12, 4))
    for name in ("scene10.npy", "scene2.MAT", "twin.npy", "twin.h5", "envi.hdr", "._scene2.npy"):
        ck.write(tmp_path / name, cube)
    ck.write(tmp_path / "mask.mat", cube[..., 0])
    for name in ("scene2.png", "scene10.png"):
        Image.new("RGB", (4, 4), "red").save(tmp_path / name)
    write_bands(tmp_path / "toy_ms/toy_ms")
    (tmp_path / "notes").mkdir()
    names = [scene.name for scene in find_scenes(tmp_path)]
    assert names == ["envi", "scene2", "scene10", "toy", "twin.h5", "twin.npy"]
    assert [scene.name for scene in find_scenes(tmp_path / "toy_ms/toy_ms")] == ["toy"]
    assert [scene.name for scene in find_scenes(tmp_path / "scene10.npy")] == ["scene10"]


def test_numbered_tiff_cubes_are_scenes_and_not_bands(tmp_path):
    for name in ("scene1.tif", "scene2.tif"):
        ck.write(tmp_path / name, np.zeros((12, 12, 5)))
    assert len(find_scenes(tmp_path)) == 2


def test_cave_folders_keep_their_wavelengths_even_for_a_camera_of_31_bands(tmp_path):
    write_bands(tmp_path / "toy")
    wavelengths = np.linspace(450, 650, 31)
    cube = find_scenes(tmp_path)[0].load(wavelengths)
    np.testing.assert_allclose(cube[:, 0, 0], (wavelengths - 400) / 10 / 255, atol=1e-6)


def test_resampling_binning_and_units(tmp_path):
    cube = np.random.default_rng(0).uniform(0, 4000, (13, 14, 3))
    ck.write(tmp_path / "counts.mat", cube, [500, 510, 530])
    (scene,) = on_one_scale(find_scenes(tmp_path))
    expected = cube[:12, :12, 1:].reshape(4, 3, 4, 3, 2).mean((1, 3, 4)) / cube.max()
    np.testing.assert_allclose(scene.load([520], 3)[0], expected, rtol=1e-5)
    with pytest.raises(ck.CassiError, match="covers 500–530 nm"):
        scene.load([450, 520])
    with pytest.raises(ck.CassiError, match="--bin"):
        scene.load([520], 20)


@pytest.mark.parametrize(
    ("key", "dtype", "peaks", "scale", "white"),
    [
        ("img", "u2", (4000, 4200), None, 65535),
        ("img", "u2", (4000, 500), 4095, 4095),
        ("img", "f4", (0.9, 0.04), None, 1),
        ("img", "f4", (300, 1), None, 300),
        ("img_expand", "f4", (30_000, 900), None, 65536),
        ("img_expand", "u2", (30_000, 900), None, 65536),
    ],
)
def test_a_data_set_has_one_scale(tmp_path, key, dtype, peaks, scale, white):
    for name, peak in zip("ab", peaks, strict=True):
        savemat(tmp_path / f"{name}.mat", {key: np.full((12, 12, 2), peak, dtype)})
    found = [scene.load([500, 600]).max() for scene in on_one_scale(find_scenes(tmp_path), scale)]
    np.testing.assert_allclose(found, np.divide(peaks, white), rtol=1e-6)


def test_the_scale_of_a_folder_of_bands_is_in_its_counts(cli, tmp_path):
    (tmp_path / "set/a").mkdir(parents=True)
    for band in (1, 2):
        Image.fromarray(np.full((12, 12), 1000 * band, "u2")).save(tmp_path / f"set/a/{band}.png")
    flags = "--method gap-tv --data set --bands 2 --scale 4000 --save-cubes --out report"
    assert cli("bench", *flags.split()).status == 0
    np.testing.assert_allclose(np.load("report/cubes/truth/a.npy")[0, 0], [0.25, 0.5], rtol=1e-6)


def test_the_hash_follows_the_content_and_not_the_name(tmp_path):
    write_bands(tmp_path / "a", 3)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    (tmp_path / "b/Thumbs.db").write_text("junk")
    write_bands(tmp_path / "c", 4)
    a, b, c = (scene.sha256 for scene in find_scenes(tmp_path))
    assert a == b != c


def test_mistakes_are_named(tmp_path):
    with pytest.raises(ck.CassiError, match="no such folder"):
        find_scenes(tmp_path / "absent")
    write_bands(tmp_path / "train/toy", 5)
    with pytest.raises(ck.CassiError, match=r"Choose one of its folders: .*train"):
        find_scenes(tmp_path)
    with pytest.raises(ck.CassiError, match="--bands 5"):
        find_scenes(tmp_path / "train")[0].load(FIELD_WAVELENGTHS)
    np.save(tmp_path / "bad.npy", np.full((12, 12, 2), np.nan))
    with pytest.raises(ck.CassiError, match=r"bad\.npy holds NaN"):
        find_scenes(tmp_path)[0].load([500, 600])
