"""Ctrl-C, SIGKILL and a full disk, each in the middle of a write."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import cassikit as ck
from cassikit.benchmark.results import Results
from cassikit.files.atomic import atomic

pytestmark = pytest.mark.slow
CAMERA = ["--mask", "mask.npy", "--bands", 4]
TINY = """
stages = 1
framework = { name = "gap" }
denoiser = { name = "unet", widths = [] }
"""


@pytest.fixture(autouse=True)
def _files(cli):
    ck.write("mask.npy", ck.generate_mask(16, 16))
    for seed, name in enumerate(["train", "val", "test"]):
        ck.write(f"{name}/a.npy", ck.generate_scene(16, 16, [450, 520, 580, 650], seed).transpose(1, 2, 0))
        ck.simulate(f"{name}/a.npy", "mask.npy", out=f"{name}.npy")
    Path("tiny.toml").write_text(TINY)


def finish(cli, command):
    result = cli(*command)
    assert result.status == 0, result.err
    assert not list(Path("out").rglob(".partial*"))
    return result


def test_reconstruct_keeps_the_finished_cubes(cli, interrupt):
    command = ["reconstruct", "train.npy", "val.npy", *CAMERA, "--method", "gap-tv", "--out", "out"]
    interrupt(*command, after="train.preview.png")
    assert {file.name for file in Path("out").glob("[!.]*")} == {"train.npy", "train.preview.png"}
    kept = ck.read("out/train.npy")
    finish(cli, command)
    np.testing.assert_allclose(kept, ck.read("out/train.npy"), atol=1e-5)


def test_bench_keeps_the_finished_rows(cli, interrupt):
    command = ["bench", "--cubes", "val", "--cubes", "train", "--data", "test", *CAMERA, "--out", "out"]
    interrupt(*command, after="results.csv")
    saved = Results.model_validate_json(Path("out/results.json").read_text())
    assert ([row.label for row in saved.results], saved.pending) == (["val"], ["train"])
    finish(cli, command)


def test_train_keeps_its_checkpoint(cli, interrupt):
    command = ["train", "--method", "tiny.toml", "--data", "train", "--val", "val", *CAMERA, "--out", "out"]
    command += ["--steps", 101, "--checkpoint-every", 50]
    interrupt(*command, after="latest.pt")
    assert torch.load("out/checkpoints/latest.pt")["position"]["step"] == 0
    assert "resuming from step 0" in finish(cli, command).err


def test_compare_keeps_the_finished_runs(cli, interrupt):
    Path("plan.toml").write_text('steps = 2\nbands = 4\nseeds = [0, 1]\nmethods = ["tiny.toml"]')
    command = ["compare", "plan.toml", "--data", "train", "--val", "val", "--test", "test", "--out", "out"]
    interrupt(*command, after="results.csv")
    (weights,) = Path("out").rglob("weights.safetensors")
    kept = weights.read_bytes()
    assert "seed 0" in Path("out/results.json").read_text()
    assert "resuming from step 2" in finish(cli, command).err and weights.read_bytes() == kept


@pytest.mark.parametrize(
    "command",
    [
        ["view", "test/a.npy", "--out", "out/cube.html"],
        ["export", "--method", "gap-tv-standard", "--stages", 1, *CAMERA, "--out", "out/a.onnx"],
    ],
    ids=lambda command: command[0],
)
def test_an_earlier_result_stays_whole(interrupt, command):
    Path("out").mkdir()
    Path(command[-1]).write_text("earlier")
    # In torch 2.9 this import writes a file of its own.
    interrupt(*command, prelude="import torch._dynamo")
    assert [file.read_text() for file in Path("out").glob("[!.]*")] == ["earlier"]


def test_only_a_dead_process_loses_its_scratch_folder():
    with subprocess.Popen([sys.executable, "-c", ""]) as dead:
        pass
    with atomic("out/first") as first:
        first.write_text("in progress")
        leftover = first.parent.with_suffix(f".{dead.pid}")
        elsewhere = Path(f"out/.partial-another-machine@x.{dead.pid}")
        for folder in (leftover, elsewhere):
            folder.mkdir()
        ck.write("out/second.npy", np.ones((2, 2)))
    assert {path.name for path in Path("out").iterdir()} == {"first", "second.npy", elsewhere.name}
