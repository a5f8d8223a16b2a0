"""Cameras from several lasers, against a rig whose prism is known."""

import numpy as np
import pytest
import torch

import cassikit as ck
from cassikit.camera.straight import Straightening


@pytest.mark.parametrize(("direction", "sense"), [("right", 1), ("left", -1), ("down", -1), ("up", 1)])
def test_three_lasers_give_the_curve_and_the_tilt(rig, direction, sense):
    lab = rig(direction=direction)
    camera = lab.camera()
    assert (camera.direction, camera.size, camera.bands) == (direction, (72, 72), 28)
    np.testing.assert_allclose(lab.shift(camera.wavelengths), 2 * np.arange(28), atol=0.05)
    assert camera.alignment.tilt == pytest.approx(sense * 0.6, abs=0.03)

    camera = ck.calibrate(camera=camera, white=lab.white())
    frame = lab.frame()
    error = ck.simulate(lab.truth(camera.wavelengths), camera=camera) - frame
    assert error.std() < 0.06 * frame.std()


def test_one_laser_says_what_it_assumes(rig, caplog):
    rig().camera([532])
    assert "evenly, which is wrong for a prism" in caplog.text


def test_one_laser_keeps_its_fraction_of_a_pixel(rig):
    lab = rig(tilt=0)
    camera = lab.camera([633], wavelengths=lab.camera().wavelengths)
    assert camera.alignment.shift == pytest.approx((0, round(lab.shift(633)) - lab.shift(633)), abs=0.03)


def test_a_region_crops_every_mask_alike(rig):
    camera = rig().camera(roi="20:60,10:86")
    assert (camera.size, camera.sensor.origin) == ((40, 76), (18, 8))
    with pytest.raises(ck.CassiError, match="cuts the mask along the dispersion"):
        rig().camera(roi="20:60,30:60")
    with pytest.raises(ck.CassiError, match="no region of the 92×152 sensor"):
        rig().camera(roi="20:600,10:86")


def test_a_pattern_takes_the_speckle_out_of_the_mask(rig):
    lab = rig()
    clean, dark = lab.camera().mask, np.full(lab.SENSOR, lab.DARK)
    lasers = [dark + (lab.laser(nm) - dark) * lab.rng.gamma(16, 1 / 16, lab.SENSOR) for nm in lab.LINES]
    shown = np.kron(lab.design, np.ones((3, 3)))[:, ::-1]
    raw, drawn = (
        ck.camera_from_laser(lasers, lab.LINES, dark=dark, roi="10:82,12:84", pattern=pattern).mask[
            5:-5, 5:-5
        ]
        for pattern in (None, shown)
    )
    before, after = (1 - np.corrcoef(mask.ravel(), clean[5:-5, 5:-5].ravel())[0, 1] for mask in (raw, drawn))
    assert after < before / 3
    with pytest.raises(ck.CassiError, match="is not in the laser image"):
        lab.camera(pattern=rig(seed=1).design)


def test_mistakes(rig):
    lab = rig()
    lasers = [lab.laser(nm) for nm in lab.LINES]
    with pytest.raises(ck.CassiError, match="does not move one way"):
        ck.camera_from_laser(lasers, [532, 473, 633])
    with pytest.raises(ck.CassiError, match="once for each image"):
        ck.camera_from_laser(lasers, [473, 532])
    with pytest.raises(ck.CassiError, match="does not show the mask"):
        ck.camera_from_laser([*lasers[:2], rig(seed=1).laser(633)], lab.LINES)


def test_straightening_shears_by_the_slope_and_comes_back():
    straight = Straightening("right", slope=0.05, length=60)
    down, right = torch.meshgrid(torch.arange(40.0), torch.arange(60.0), indexing="ij")
    image = torch.sin(0.9 * (down - 0.05 * (right - 30)))
    level = straight(image)[straight.spare : -straight.spare]
    np.testing.assert_allclose(level[6:-6], torch.sin(0.9 * down)[6:-6], atol=0.01)
    np.testing.assert_allclose(straight.back(straight(image))[6:-6], image[6:-6], atol=0.02)
