"""No command destroys a file that the user did not name."""

import os
import stat
import sys
from pathlib import Path

import numpy as np
import pytest

import cassikit as ck
from cassikit.files.outputs import locked

CAMERA = ["--mask", "mask.npy", "--bands", 4]
RECONSTRUCT = ["reconstruct", *CAMERA, "--method", "gap-tv", "--stages", 2]
BENCH = ["bench", "--cubes", "val", "--data", "scenes", *CAMERA, "--out"]
TRAIN = ["train", "--method", "tiny.toml", "--data", "scenes", "--val", "val", *CAMERA, "--steps", 1, "--out"]
COMPARE = ["compare", "plan.toml", "--test", "scenes", "--out"]


@pytest.fixture(autouse=True)
def _files(cli):
    ck.write("mask.npy", ck.generate_mask(16, 16))
    for seed, name in enumerate(["scenes", "val"]):
        ck.write(f"{name}/a.npy", ck.generate_scene(16, 16, [450, 520, 580, 650], seed).transpose(1, 2, 0))
        ck.simulate(f"{name}/a.npy", "mask.npy", out=f"d{seed}/y.tif")
    Path("tiny.toml").write_text('stages = 1\nframework = "gap"\ndenoiser = { name = "unet", widths = [] }')
    Path("plan.toml").write_text('steps = 1\nbands = 4\nmethods = ["gap-tv"]')


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    ("command", "victim"),
    [
        ([*RECONSTRUCT, "d0/y.tif", "--out", "."], "y.npy"),
        ([*RECONSTRUCT, "d0/y.tif", "--out", "c.hdr"], "c.img"),
        ([*RECONSTRUCT, "d0/y.tif", "--out", "c.hdr"], "c.preview.png"),
        (["simulate", "scenes/a.npy", "--out", "lab.npy"], "lab.camera.toml"),
        (["simulate", "scenes/a.npy", "--out", "lab.npy"], "lab.camera.images.npz"),
        ([*BENCH, "."], "report.html"),
        ([*BENCH, "."], "results.csv"),
        ([*BENCH, "."], "figures/scene-a.png"),
        ([*BENCH, ".", "--save-cubes"], "cubes/truth/a.npy"),
        ([*TRAIN, "."], "log.csv"),
        ([*TRAIN, "."], "weights.safetensors"),
        ([*COMPARE, "."], "table.tex"),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_a_users_file_is_replaced_by_force_alone_and_then_the_command_repeats(cli, command, victim):
    Path(victim).parent.mkdir(parents=True, exist_ok=True)
    Path(victim).write_text("mine")
    before = snapshot()
    refused = cli(*command)
    assert refused.status and f"{Path(victim)} is in the way" in refused.err
    assert snapshot() == before
    assert cli(*command, "--force").status == 0
    assert Path(victim).read_bytes() != b"mine"
    assert cli(*command).status == 0


def test_training_in_the_folder_of_its_scenes_keeps_them(cli):
    scene = Path("scenes/a.npy").read_bytes()
    assert cli(*TRAIN, ".").status == 0
    assert Path("scenes/a.npy").read_bytes() == scene


def test_another_run_is_replaced_by_force_alone(cli):
    cli(*TRAIN, "run")
    assert "different seed" in cli(*TRAIN, "run", "--seed", 1).err
    assert cli(*TRAIN, "run", "--seed", 1, "--force").status == 0
    assert ck.load(weights="run").card["seed"] == 1


def test_another_frames_cube_is_kept(cli):
    Path("cubes").mkdir()
    assert cli(*RECONSTRUCT, "d0/y.tif", "--out", "cubes").status == 0
    before = snapshot()
    assert "is the cube of frame" in cli(*RECONSTRUCT, "d1/y.tif", "--out", "cubes").err
    assert snapshot() == before
    assert cli(*RECONSTRUCT, "d1/y.tif", "--out", "cubes/y.npy").status == 0


def test_another_frames_camera_is_kept(cli):
    cli("simulate", "scenes/a.npy", "--out", "lab.npy")
    assert "the camera of lab.npy" in cli("simulate", "val/a.npy", "--out", "lab.mat", "--seed", 1).err
    assert cli("simulate", "val/a.npy", "--out", "lab.npy", "--seed", 1).status == 0


def test_a_file_that_the_user_has_changed_is_theirs(cli):
    cli(*BENCH, "report")
    with Path("report/table.tex").open("a") as table:
        table.write("% my edits")
    assert "has been changed" in cli(*BENCH, "report").err


def test_a_file_that_appears_during_the_work_is_kept():
    results = ck.Pipeline(ck.Camera(ck.read("mask.npy"), (450, 520, 580, 650))).run(
        ["d0/y.tif", "d1/y.tif"], "out"
    )
    next(results)
    Path("out/y-2.npy").write_text("mine")
    with pytest.raises(ck.CassiError, match="in the way"):
        next(results)
    assert Path("out/y-2.npy").read_text() == "mine"


def test_an_envi_pair_is_not_broken():
    ck.write("c.hdr", np.ones((2, 3, 4)))
    Path("c.img").rename("c.raw")
    with pytest.raises(ck.CassiError, match=r"c\.raw is in the way"):
        ck.write("c.hdr", np.zeros((5, 5, 5)))
    assert ck.read("c.raw").shape == (2, 3, 4)
    ck.write("c.hdr", np.zeros((5, 5, 5)), force=True)
    assert ck.read("c.hdr").shape == (5, 5, 5) and Path("c.raw").exists()


@pytest.mark.parametrize(
    "command", [["export", *CAMERA], ["weights", "import", "x.pth", "--method", "mst"], ["view", "val/a.npy"]]
)
def test_a_name_for_another_kind_of_file_is_refused(cli, command):
    before = snapshot()
    assert "must end in" in cli(*command, "--out", "scenes/a.npy").err
    assert snapshot() == before


@pytest.mark.parametrize("command", [BENCH, TRAIN, COMPARE], ids=lambda command: command[0])
def test_a_folder_in_use_is_locked(cli, command):
    with locked(Path("busy")):
        assert "in use by another run" in cli(*command, "busy").err
    assert cli(*command, "busy").status == 0


@pytest.mark.skipif(sys.platform == "win32", reason="reads POSIX modes")
def test_outputs_get_the_rights_of_their_folder_or_of_the_file_they_replace():
    from cassikit.files.atomic import atomic

    Path("plain").mkdir()
    with atomic("new.npy") as scratch:
        assert scratch.parent.stat().st_mode == Path("plain").stat().st_mode
        scratch.touch()
    os.chmod("new.npy", 0o600)  # noqa: PTH101
    ck.write("new.npy", np.ones((2, 2)))
    assert stat.S_IMODE(Path("new.npy").stat().st_mode) == 0o600
