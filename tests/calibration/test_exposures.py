"""Several shots of one scene, and a side camera."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import cassikit as ck
from cassikit.camera.capture import read_capture
from cassikit.camera.side import SideImage
from cassikit.tasks.measurement import Measurement

INNER = np.s_[6:-6, 6:-6]


def error_of(cube, truth):
    return np.sqrt(np.mean((cube - truth)[INNER] ** 2))


@pytest.fixture(scope="module")
def lab(rig):
    lab = rig()
    lab.calibrated, lab.capture = ck.calibrate(camera=lab.camera(), white=lab.white()), lab.frame()
    lab.cube = lab.truth(lab.calibrated.wavelengths)
    lab.table = np.c_[447 + np.arange(len(lab.lamp)), lab.CURVES.T]
    return lab


def moved(image, zoom, degrees=1.0, shift=(2.2, -1.4)):
    """The image as a camera with so many times the pixels would see it, turned and moved."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    back, side = np.array([[cos, sin], [-sin, cos]]) / zoom, round(80 * zoom)
    offset = 35.5 - back @ ((side - 1) / 2 + np.array(shift))
    planes = image.transpose(2, 0, 1)
    return np.dstack(
        [ndimage.affine_transform(one, back, offset, (side, side), mode="nearest") for one in planes]
    )


@pytest.mark.parametrize("kind", ["curves", "no curves", "grey", "black level", "shaded", "sRGB"])
def test_a_side_image_is_placed_and_exposed_like_the_scene(lab, kind, tmp_path):
    image, table = 0.37 * moved(lab.side(), 1.03), lab.table
    if kind == "grey":
        image, table = moved(lab.side(), 2.4)[..., 1], table[:, [0, 2]]
    elif kind == "black level":
        image = image + 0.4 * image.mean()
    elif kind == "shaded":
        image = image * np.linspace(0.6, 1.2, len(image))[:, None, None]
    elif kind == "sRGB":
        encoded = 255 * (1.055 * (image / image.max() / 1.1) ** (1 / 2.4) - 0.055)
        Image.fromarray(encoded.round().astype(np.uint8)).save(image := tmp_path / "side.png")
    camera = lab.calibrated
    measured = Measurement.of([read_capture(lab.capture, camera)], [camera])
    first = ck.load("gap-tv")(*measured.exposures[0])[0]
    side = SideImage.read(image, None if kind == "no curves" else table, camera)
    _, *channels = measured.with_side(side, first).exposures
    assert len(channels) == (1 if kind == "grey" else 3)
    tolerance = 0.15 if kind == "black level" else 0.1  # This scene has no dark part to show the level.
    for frame, operator in channels:
        expected = lab.cube @ operator.gain.numpy()
        assert error_of(measured.on_sensor(frame)[..., 0], expected) < tolerance * expected.mean()


def test_a_side_image_sharpens_the_cube(lab, cli):
    lab.calibrated.write("camera.toml")
    np.save("frame.npy", lab.capture)
    np.save("side.npy", moved(lab.side(), 1))
    np.savetxt("curves.csv", lab.table, delimiter=",", header="nm,r,g,b", comments="")
    command = ("reconstruct", "frame.npy", "--camera", "camera.toml", "--method", "default", "--no-calibrate")
    cli(*command, "--out", "alone.npy")
    result = cli(*command, "--side", "side.npy", "--side-response", "curves.csv", "--out", "both.h5")
    assert "turned by 1.0" in result.err or "turned by 0.9" in result.err
    assert error_of(ck.read("both.h5"), lab.cube) < 0.8 * error_of(ck.read("alone.npy"), lab.cube)
    assert ck.read_provenance("both.h5")["side"] == "side.npy"


def test_a_side_image_that_does_not_belong_is_refused(lab):
    options = {"camera": lab.calibrated, "method": "gap-tv", "stages": 10, "calibrate": False}
    with pytest.raises(ck.CassiError, match="does not show the frame's scene"):
        ck.reconstruct(lab.capture, side=ndimage.gaussian_filter(lab.rng.random((72, 72)), 2), **options)
    with pytest.raises(ck.CassiError, match="and 1 more beside it"):
        ck.reconstruct(lab.capture, side=lab.side()[..., 0], side_response=lab.table, **options)
    with pytest.raises(ck.CassiError, match="--side shows one scene"):
        ck.reconstruct([lab.capture] * 2, side=lab.side(), **options)


def test_two_shots_give_one_better_cube(lab, rig, cli):
    other = rig(seed=1)
    lab.calibrated.write("a.toml")
    # Its crop differs, and its camera has the mask 0.8 px too low.
    camera = ck.calibrate(camera=other.camera(roi="11:82,12:84"), white=other.white())
    replace(camera, alignment=camera.alignment.model_copy(update={"shift": (0.8, 0)})).write("b.toml")
    np.save("a.npy", lab.capture)
    np.save("b.npy", other.frame())
    result = cli(
        "reconstruct", "a.npy", "b.npy", "--camera", "a.toml", "--camera", "b.toml", "--out", "c.npy"
    )
    assert result.out == "c.npy\n" and "b.npy does not match the camera" in result.err
    assert error_of(ck.read("c.npy"), lab.cube) < 0.95 * error_of(
        ck.reconstruct("a.npy", camera="a.toml"), lab.cube
    )

    with pytest.raises(ck.CassiError, match="3 frames have 2 cameras"):
        ck.reconstruct(["a.npy"] * 3, camera=["a.toml", "b.toml"])
    with pytest.raises(ck.CassiError, match="only one of them has a white"):
        ck.reconstruct(["a.npy", "b.npy"], camera=["a.toml", other.camera()])


def test_shots_through_plain_masks_are_a_stack(scene):
    masks = [ck.generate_mask(24, 32, seed) for seed in (0, 1)]
    frames = [ck.simulate(scene[:24, :32], mask) for mask in masks]
    cube = ck.reconstruct(frames, masks, method="gap-tv")
    for frame, mask in zip(frames, masks, strict=True):
        assert np.linalg.norm(ck.simulate(cube, mask) - frame) < 0.05 * np.linalg.norm(frame)
