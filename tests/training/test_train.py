"""Training runs, on tiny scenes and a tiny method."""

import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import cassikit as ck
from cassikit.training.learner import Learner
from cassikit.training.recipes import BUILT_IN
from cassikit_default.adaptive import Adaptive

TINY = {"framework.width": 8, "rank": 4, "widths": [8]}
TINY_FLAGS = ["--set", "framework.width=8", "--set", "rank=4", "--set", "widths=[8]"]


def command(scenes, out, steps):
    flags = f"train --method default --stages 2 --bands 8 --patch 16 --steps {steps} --checkpoint-every 5"
    return [
        "-m",
        "cassikit",
        *flags.split(),
        *TINY_FLAGS,
        "--data",
        scenes / "train",
        "--val",
        scenes / "val",
        "--out",
        out,
    ]


def flat(method):
    return torch.cat([weights.detach().flatten() for weights in method.parameters()])


def test_training_improves_and_leaves_weights_a_log_and_curves(train, tmp_path):
    before, after = train(steps=1, out=tmp_path / "short"), train(steps=200, rate=0.01)
    assert after.history[-1].psnr > before.history[-1].psnr + 0.5
    assert ck.load(after.weights).card["validation_psnr"] == max(record.psnr for record in after.history)
    assert {path.name for path in after.weights.parent.iterdir()} == {
        ".cassikit",
        "checkpoints",
        "curves.png",
        "log.csv",
        "weights.safetensors",
    }
    log = np.genfromtxt(tmp_path / "run/log.csv", delimiter=",", names=True)
    assert log["step"].tolist() == list(range(10, 201, 10))
    assert log["rate"][1] > 0.009 > 0.001 > log["rate"][-1] and log["loss"].min() > 0
    assert log[["psnr", "ssim", "sam"]][9::10].tolist() == [record[3:] for record in after.history]


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_bits(scenes, tmp_path):
    def start(out):
        return subprocess.Popen(
            [sys.executable, *command(scenes, out, 120)], stderr=subprocess.PIPE, text=True
        )

    assert start(tmp_path / "whole").wait() == 0
    process, checkpoint = start(tmp_path / "killed"), tmp_path / "killed/checkpoints/latest.pt"
    while not checkpoint.exists() or torch.load(checkpoint)["position"]["step"] < 25:
        assert process.poll() is None
        time.sleep(0.02)
    process.send_signal(signal.SIGKILL)
    process.wait()
    step = torch.load(checkpoint)["position"]["step"]
    assert step < 120
    assert f"resuming from step {step}" in start(tmp_path / "killed").communicate()[1]
    whole, resumed = (load_file(tmp_path / name / "weights.safetensors") for name in ("whole", "killed"))
    torch.testing.assert_close(whole, resumed, atol=0, rtol=0)


@pytest.mark.slow
def test_two_processes_train_one_model(scenes, tmp_path, free_port):
    launch = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {free_port}"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(
        [sys.executable, *launch.split(), "-m", "--", *command(scenes, tmp_path, 8)[1:]],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("dB on the validation scenes") == 1
    assert ck.load(tmp_path / "weights.safetensors").card["step"] == 8


def test_a_full_disk_keeps_the_last_checkpoint(train, tmp_path, monkeypatch):
    write, calls = Path.write_bytes, []

    def filling(path, content):
        calls.append(path)
        if len(calls) > 2:
            write(path, bytes(content)[:100])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", filling)
        with pytest.raises(ck.CassiError, match="No space left"):
            train(checkpoint_every=2)
    assert torch.load(tmp_path / "run/checkpoints/latest.pt")["position"]["step"] == 2
    resumed, whole = train(checkpoint_every=2), train(out=tmp_path / "whole")
    torch.testing.assert_close(resumed.method.state_dict(), whole.method.state_dict(), atol=0, rtol=0)


def test_a_loss_that_is_not_finite_leaves_the_good_weights(train, tmp_path, monkeypatch):
    step = Learner.step

    def failing(self, batch, number, *more):
        return step(
            self, batch._replace(cubes=batch.cubes * torch.nan) if number >= 100 else batch, number, *more
        )

    monkeypatch.setattr(Learner, "step", failing)
    with pytest.raises(ck.CassiError, match="not finite"):
        train(steps=200)
    assert ck.load(tmp_path / "run/weights.safetensors").card["step"] == 100


@pytest.mark.parametrize(
    "change", [{"stages": 3}, {"seed": 1}, {"steps": 7}, {"noise": "shot:9"}, {"step": 1}]
)
@pytest.mark.slow
def test_another_run_in_the_same_folder_is_refused(train, change):
    weights = train().weights
    content = weights.read_bytes()
    with pytest.raises(ck.CassiError, match="holds a run with a different"):
        train(**change)
    assert train().weights.read_bytes() == content


def test_a_scene_in_both_sets_is_refused_under_any_name(train, scenes, tmp_path):
    (tmp_path / "val").mkdir()
    (tmp_path / "val/renamed.npy").write_bytes((scenes / "train/b.npy").read_bytes())
    with pytest.raises(ck.CassiError, match=r"renamed.npy is also the training scene .*b.npy"):
        train(val=tmp_path / "val")


def test_without_val_a_scene_is_set_aside(train):
    card = train(val=None).method.card
    assert (card["data"], card["validation"]) == (["a", "c"], ["b"])


def test_fine_tuning_never_ends_worse_than_it_started(train, tmp_path):
    first = train(steps=40)
    tuned = train(
        method=None, stages=None, options=None, weights=first.weights, out=tmp_path / "tuned", rate=1.0
    )
    assert tuned.history[0].psnr == pytest.approx(first.history[-1].psnr)
    assert tuned.method.card["validation_psnr"] >= tuned.history[0].psnr


@pytest.mark.parametrize(("fine_tuning", "expected"), [(False, [2, 3, 4, 5]), (True, [5])])
def test_shared_stages_grow_in_number_unless_fine_tuning(train, tmp_path, monkeypatch, fine_tuning, expected):
    ck.save_weights(ck.build("default", stages=5, options=TINY), start := tmp_path / "start.safetensors")
    counts, supervised = [], Adaptive.supervised

    def counting(*arguments):
        counts.append(arguments[-2])
        return supervised(*arguments)

    monkeypatch.setattr(Adaptive, "supervised", counting)
    train(stages=5, steps=12, weights=start if fine_tuning else None)
    assert counts == sorted(counts) and sorted(set(counts)) == expected


def test_minutes_end_a_run(train):
    assert train(steps=None, minutes=0.005).history[-1].seconds >= 0.3


@pytest.mark.parametrize(("recipe", "canvas"), [("fast", "scene"), ("paper", "frame")])
def test_only_the_fast_recipe_departs_from_the_paper(train, recipe, canvas):
    mask = np.random.default_rng(0).random((24, 20))
    run = train(
        method="pgdudst", stages=1, options={}, steps=2, recipe=recipe, mask=mask, direction="up", step=1.5
    )
    assert run.method.spec.framework.options["canvas"] == canvas


def test_recomputing_changes_no_weight(train, tmp_path):
    plain, frugal = train(), train(recompute=True, out=tmp_path / "frugal")
    torch.testing.assert_close(plain.method.state_dict(), frugal.method.state_dict())


def test_any_camera_widens_the_cards_ranges(train):
    card = train(data=None, val=None, any_camera=True, steps=30).method.card
    assert card["ranges"] == {"bands": [4, 128], "step": [0.5, 4], "wavelengths": [400, 700]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": "gap-tv", "options": {}}, "no weights to train"),
        ({"recipe": "fats"}, "Did you mean 'fast'"),
        ({"recipe": "none.toml"}, "Cannot read the recipe none.toml"),
        ({"loss": "l1 + 0.1 * sim"}, "Did you mean 'ssim'"),
        ({"loss": "l1 + x * sam"}, "Cannot read the loss"),
        ({"log": "tensorbord"}, "Did you mean 'tensorboard'"),
        ({"callbacks": ["print"]}, "list of functions"),
        ({"camera": ck.Operator(torch.ones(8, 8), 8)}, "has its own mask and geometry"),
        ({"minutes": -1}, "more than 0"),
        ({"batch": 0}, "batch = 0"),
    ],
)
def test_mistakes_are_explained(train, tmp_path, change, message):
    with pytest.raises(ck.CassiError, match=message):
        train(**change)
    assert not (tmp_path / "run").exists()


def test_held_legs_keep_one_rate_and_the_last_decays(train, tmp_path, monkeypatch):
    rates, cubes, step = [], [], Learner.step

    def watched(self, batch, *position):
        loss = step(self, batch, *position)
        rates.append(self.optimizer.param_groups[0]["lr"])
        cubes.append(float(batch.cubes.sum()))
        return loss

    monkeypatch.setattr(Learner, "step", watched)
    first = train(steps=20, hold=True, rate=1e-3, batch=3)
    ck.save_weights(first.method, tmp_path / "small.safetensors", torch.float16)
    later = {"method": None, "options": None, "patch": None, "steps": 20}
    second = train(**later, weights=tmp_path / "small.safetensors", hold=True, out=tmp_path / "second")
    last = train(**later, weights=second.weights, out=tmp_path / "last")
    assert rates[10:20] == rates[30:40] == [1e-3] * 10
    assert rates[50] > 3e-4 > rates[59]
    assert len(set(cubes)) == 60
    assert last.method.card["recipe"]["batch"] == 3


@pytest.mark.parametrize(("hold", "averaged_before"), [(True, 30), (False, 0)])
def test_only_a_held_leg_goes_on_with_the_moving_average(train, tmp_path, monkeypatch, hold, averaged_before):
    first, step, seen = train(steps=30, hold=True), Learner.step, []
    expected = flat(first.method)

    def watched(self, *arguments):
        loss = step(self, *arguments)
        seen.append((flat(self.method), flat(self.average)))
        return loss

    monkeypatch.setattr(Learner, "step", watched)
    train(method=None, options=None, weights=first.weights, hold=hold, out=tmp_path / "second")
    assert len(seen) == 6
    for count, (current, average) in enumerate(seen, averaged_before):
        decay = (1 + count) / (10 + count)
        expected = decay * expected + (1 - decay) * current
        torch.testing.assert_close(average, expected, atol=1e-6, rtol=0)


def test_the_gpu_recipe_draws_wide_patches_with_true_edges(train, monkeypatch):
    cameras, step = [], Learner.step
    monkeypatch.setattr(
        Learner, "step", lambda self, batch, *more: cameras.append(batch.camera) or step(self, batch, *more)
    )
    train(recipe="gpu", batch=1)
    assert {(camera.scene_shape, camera.frame_shape) for camera in cameras} == {((16, 24), (16, 38))}


def test_a_run_resumes_after_recipes_have_gained_a_field(train, tmp_path):
    (tmp_path / "mine.toml").write_text(BUILT_IN["fast"].read_text())
    first = train(recipe=tmp_path / "mine.toml")
    state = torch.load(path := tmp_path / "run/checkpoints/latest.pt")
    del state["setup"]["recipe"]["aspect"], state["choices"]["recipe"]["aspect"]
    torch.save(state, path)
    assert train(recipe=tmp_path / "mine.toml").history == first.history
