"""What a run is shown: scenes from photographs, cameras of every kind, and real optics."""

import numpy as np
import pytest
import torch
from PIL import Image

import cassikit as ck
from cassikit.data.photos import Photo, find_photos
from cassikit.methods.method import kind_of
from cassikit.runtime.replay import _kind
from cassikit.training.cameras import KINDS, Cameras
from cassikit.training.data import Split
from cassikit.training.patches import Patches
from cassikit.training.physics import with_real_optics

NM = ck.Camera.wavelengths


@pytest.mark.parametrize(
    "pixels",
    [
        np.full((4, 4, 3), 128, np.uint8),
        np.full((4, 4), 128, np.uint8),
        np.full((4, 4), 128 * 257, np.uint16),
    ],
    ids=["colour", "grey", "16 bits"],
)
def test_a_photograph_is_read_as_linear_light(tmp_path, pixels):
    Image.fromarray(pixels).save(tmp_path / "a.png")
    np.testing.assert_allclose(Photo(tmp_path / "a.png").load(), np.full((3, 4, 4), 0.216), atol=0.005)


def test_a_folder_without_photographs_and_a_damaged_one_are_named(tmp_path):
    with pytest.raises(ck.CassiError, match="no folder of photographs"):
        find_photos(tmp_path)
    (tmp_path / "cut.JPG").write_bytes(b"\xff\xd8\xff")
    with pytest.raises(ck.CassiError, match=r"cut\.JPG"):
        find_photos(tmp_path)[0].load()


def test_a_red_photograph_gives_spectra_that_differ_and_are_mostly_red(tmp_path):
    Image.new("RGB", (32, 32), (220, 0, 0)).save(tmp_path / "red.png")
    pools = Split.find(None, None, 1, None, tmp_path).store(tmp_path / "scenes", NM, False)
    patches = Patches(pools, NM, False, False, torch.device("cpu"))
    spectra = patches.draw(np.random.default_rng(0), 60, 8, 8, NM)[..., 0, 0]
    assert spectra.min() >= 0 and len(spectra.unique(dim=0)) > 50
    assert (spectra[:, -4:].mean(1) > 2 * spectra[:, 4:14].mean(1)).float().mean() > 0.6


def test_every_kind_of_camera_is_drawn_and_nearly_explains_its_frames():
    cameras = Cameras(ck.SingleDisperser(torch.ones(8, 8)), None, own_mask=False, any_camera=True)
    kinds, misfits = set(), []
    for seed in range(80):
        rng = np.random.default_rng(seed)
        camera = cameras.draw(rng, 2, 16, 48, wrap=seed % 2 == 0)
        cubes = torch.nn.functional.interpolate(
            0.2 + torch.rand(2, camera.bands, 3, 6), (16, 48), mode="bilinear"
        )
        frames, camera, cubes = cameras.measure(rng, cubes, camera)
        exposures = [kind_of(each) for _, each in camera.measurements(frames)]
        kinds.add("shots" if exposures.count("single") > 1 else exposures[-1])
        misfits.append(float(camera.keep_valid(frames - camera(cubes)).norm() / frames.norm()))
    assert kinds == set(KINDS)
    assert max(misfits) < 0.25
    assert 0.2 < np.mean(np.array(misfits) > 1e-3) < 0.6


@pytest.mark.parametrize("seed", range(4))
def test_rough_optics_keep_the_light_and_flatten_the_pattern(seed):
    camera = ck.SingleDisperser(ck.generate_mask(64, 128, seed), 8)
    cubes = torch.ones(1, 8, 64, 128)
    good, rough = (
        with_real_optics(np.random.default_rng(seed), cubes, camera, rough) for rough in (False, True)
    )
    torch.testing.assert_close(rough[2], cubes)
    assert rough[0].sum().item() == pytest.approx(camera(cubes).sum().item(), rel=0.01)
    assert rough[0][..., 20:-20].std() < 0.98 * good[0][..., 20:-20].std()


def test_one_design_gives_cameras_of_one_kind_with_new_masks():
    cameras = Cameras(ck.SingleDisperser(torch.ones(8, 8)), None, own_mask=False, any_camera=True)
    for design in range(40):
        first, second = (
            cameras.draw(np.random.default_rng(seed), 2, 8, 16, False, np.random.default_rng(design))
            for seed in (100, 101)
        )
        assert _kind([first]) == _kind([second]) and not torch.equal(first.mask, second.mask)


@pytest.mark.parametrize(("own_mask", "share"), [(False, 0.08), (True, 0)])
def test_weights_for_any_mask_meet_dead_pixels(own_mask, share):
    cameras = Cameras(ck.SingleDisperser(torch.ones(8, 8), 3), None, own_mask, any_camera=False)
    rng = np.random.default_rng(0)
    holed = [cameras.draw(rng, 1, 8, 8, False).valid is not None for _ in range(300)]
    assert np.mean(holed) == pytest.approx(share, rel=0.4)
