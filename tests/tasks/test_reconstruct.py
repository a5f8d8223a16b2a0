import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cassikit as ck
from cassikit.data.generated import generate_scene
from cassikit.files.arrays import read_cube
from cassikit.operators.wavelengths import FIELD_WAVELENGTHS

MASK = ck.generate_mask(24, 32)
TV = ("--method", "gap-tv", "--stages", 5)


@pytest.fixture(scope="module")
def scene():
    return generate_scene(96, 96, FIELD_WAVELENGTHS, 0).transpose(1, 2, 0)


@pytest.fixture
def frame(cli, scene):
    """A frame, which is also in the commands' folder beside its mask."""
    np.save("mask.npy", MASK)
    return ck.simulate(scene[:24, :32], MASK, out="y.npy")


def psnr(estimate, truth):
    return -10 * np.log10(np.mean((estimate - truth) ** 2))


def test_the_command_names_its_method_and_writes_a_preview(cli, frame):
    result = cli("reconstruct", "y.npy", "--mask", "mask.npy", "--out", "cube.hdr", "--score")
    assert re.fullmatch(r"cube\.hdr\theld-out score \d+\.\d\d dB\n", result.out)
    assert "Using the method" in result.err
    cube, wavelengths = read_cube("cube.hdr")
    assert wavelengths == FIELD_WAVELENGTHS
    np.testing.assert_array_equal(cube, ck.reconstruct(frame, MASK))
    assert np.asarray(Image.open("cube.preview.png")).shape == (24, 32, 3)
    assert np.linalg.norm(ck.simulate(cube, MASK) - frame) < 0.05 * np.linalg.norm(frame)


@pytest.mark.parametrize(
    ("direction", "turn", "brightness"),
    [
        ("left", lambda image: image[:, ::-1], 1),
        ("down", lambda image: image.swapaxes(0, 1), 1000),
        ("up", lambda image: image.swapaxes(0, 1)[::-1], 1e-6),
    ],
)
def test_any_direction_and_brightness_gives_the_same_cube(frame, direction, turn, brightness):
    cube = ck.reconstruct(turn(frame) * brightness, turn(MASK), direction=direction, precision="fp32")
    expected = turn(ck.reconstruct(frame, MASK, precision="fp32"))
    np.testing.assert_allclose(cube / brightness, expected, atol=2e-3)


def test_a_clear_mismatch_is_corrected_unless_refused(scene):
    camera = ck.Camera(ck.generate_mask(96, 96))
    true = replace(camera, step=2.03, alignment=ck.Alignment(shift=(-1.2, 0.7), rotation=0.25))
    frame = ck.simulate(scene, camera=true)
    known, plain, refined, trusting = (
        psnr(ck.reconstruct(frame, camera=given, method="gap-tv", calibrate=calibrate), scene)
        for given, calibrate in ((true, False), (camera, None), (camera, True), (camera, False))
    )
    assert min(plain, refined) > known - 0.2
    assert trusting < known - 2


def test_saturated_pixels_are_left_out(scene):
    mask = ck.generate_mask(96, 96)
    frame = ck.simulate(scene, mask)
    hot = np.where(np.random.default_rng(0).random(frame.shape) < 0.01, 100, frame)
    clean, spoilt = (psnr(ck.reconstruct(y, mask, method="gap-tv"), scene) for y in (frame, hot))
    assert spoilt > clean - 0.2


def test_many_frames_load_the_method_once(cli, frame, monkeypatch):
    np.save("z.npy", 2 * frame)
    loads, load = [], ck.Selection.load
    monkeypatch.setattr(ck.Selection, "load", lambda *given: loads.append(given) or load(*given))
    result = cli("reconstruct", "y.npy", "z.npy", "--mask", "mask.npy", "--out", "cubes", *TV)
    assert (result.out.split(), len(loads)) == ([str(Path("cubes", f"{name}.npy")) for name in "yz"], 1)
    np.testing.assert_allclose(np.load("cubes/z.npy"), 2 * np.load("cubes/y.npy"), atol=1e-5)
    result = cli("reconstruct", "y.npy", "z.npy", "--mask", "mask.npy", "--out", "cube.mat", *TV)
    assert result.out.split() == ["cube-y.mat", "cube-z.mat"]
    cubes = ck.reconstruct([frame, "z.npy"], MASK, method=ck.load("gap-tv", stages=5))
    np.testing.assert_array_equal(cubes[1], np.load("cubes/z.npy"))


def test_processes_share_out_the_frames(cli, frame, monkeypatch):
    np.save("z.npy", frame)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    with ck.share_work():
        result = cli("reconstruct", "y.npy", "z.npy", "--mask", "mask.npy", "--out", "c.npy", *TV)
    assert result.out == "c-z.npy\n"


@pytest.mark.parametrize("columns", [-3, 2])
def test_a_frame_a_few_pixels_off_is_ordinary(frame, columns):
    resized = np.pad(frame, ((0, 0), (0, 2)))[:, : 86 + columns]
    cube, whole = (ck.reconstruct(y, MASK, method="gap-tv") for y in (resized, frame))
    assert psnr(cube[..., :20], whole[..., :20]) > 35


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda y: np.ones((24, 92)), r"24×92, but .* gives 24×86\. It would fit with --bands 31; or"),
        (lambda y: np.ones((24, 59)), r"or --step 1\."),
        (lambda y: np.ones((78, 32)), "--direction down"),
        (lambda y: y.T, "transposed"),
        (lambda y: y[:20], "No band count, step or direction fits"),
        (lambda y: np.where(y == y[3, 5], np.nan, y), "NaN .* row 3, column 5"),
        (lambda y: 0 * y, "holds no light"),
        (lambda y: np.ones((2, 2, *y.shape)), "Give an image"),
        (None, "no such file"),
    ],
)
def test_a_bad_frame_gets_its_cause_and_damages_nothing(cli, frame, spoil, message):
    if spoil:
        np.save("bad.npy", spoil(frame))
    Path("cube-y.npy").write_text("earlier")
    result = cli("reconstruct", "y.npy", "bad.npy", "--mask", "mask.npy", "--out", "cube.npy", *TV, "--force")
    assert result.status
    assert re.search(rf"bad\.npy.*{message}", result.err)
    assert Path("cube-y.npy").read_text() == "earlier"


@pytest.mark.parametrize("out", ["y.npy", "./mask.npy", "link.npy", ".", "raw.hdr"])
def test_inputs_are_never_overwritten(cli, frame, out):
    Path("link.npy").symlink_to("y.npy")
    ck.write("raw.hdr", frame)
    before = {file: file.read_bytes() for file in Path().glob("[!.]*")}
    result = cli("reconstruct", "raw.img" if "raw" in out else "y.npy", "--mask", "mask.npy", "--out", out)
    assert "would overwrite the input" in result.err
    assert {file: file.read_bytes() for file in Path().glob("[!.]*")} == before


def test_a_cube_records_what_made_it_and_keeps_its_sigma_beside_it(cli, frame):
    command = ("reconstruct", "y.npy", "--mask", "mask.npy", "--out", "cube.mat", "--effort", "fast")
    assert cli(*command, "--uncertainty").out == "cube.mat\n"
    cube, sigma = ck.reconstruct(frame, MASK, effort="fast", uncertainty=True)
    np.testing.assert_array_equal(ck.read("cube.mat"), cube)
    np.testing.assert_array_equal(ck.read("cube.sigma.mat"), sigma)
    assert sigma.min() > 0 and not np.array_equal(cube, ck.reconstruct(frame, MASK))
    assert ck.read_provenance("cube.mat") == {
        "camera": "mask.npy",
        "method": "default",
        "weights": ck.load("default").weights_sha256,
        "effort": "fast",
        "version": ck.__version__,
    }
    cli(*command)
    assert not Path("cube.sigma.mat").exists()

    Path("cube.sigma.mat").write_text("mine")
    assert "cube.sigma.mat is in the way" in cli(*command, "--uncertainty").err
    assert "cube.sigma.mat is not the σ of this cube" in cli(*command).err
    assert Path("cube.sigma.mat").read_text() == "mine"
    assert "gives no uncertainty" in cli(*command, "--uncertainty", "--force", *TV).err
