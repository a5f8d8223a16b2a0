import csv
import hashlib
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio

import cassikit as ck
from cassikit.benchmark.results import Results

QUICK = ("--method", "gap-tv", "--stages", 3)


def test_json_has_the_promised_fields_and_the_scores_of_the_saved_cubes(cli, scenes, tmp_path):
    flags = ("--data", scenes, "--bands", 4, "--seed", 5, "--out", "out", "--save-cubes", "--json")
    result = cli("bench", *QUICK, *flags)
    report = json.loads(result.out)
    assert result.status == 0 and report == json.loads((tmp_path / "out/results.json").read_text())
    (row,) = report["results"]
    assert {"ssim", "sam", "peak_memory_mb", "gmacs"} <= row.keys() and row["seconds"] > 0
    assert (row["method"], row["precision"], row["parameters"], row["spec"]["stages"]) == (
        "gap-tv",
        "fp32",
        0,
        3,
    )
    assert (report["version"], report["protocol"]["seed"]) == (1, 5)
    assert report["versions"]["cassikit"] == ck.__version__
    for score, record in zip(row["scenes"], report["protocol"]["scenes"], strict=True):
        source = scenes / f"{score['name']}.npy"
        truth, cube = np.load(source), np.load(f"out/cubes/gap-tv/{source.name}").clip(0, 1)
        bands = [peak_signal_noise_ratio(truth[..., b], cube[..., b], data_range=1) for b in range(4)]
        assert score["psnr"] == pytest.approx(np.mean(bands), abs=1e-3)
        assert record["sha256"] == hashlib.sha256(source.read_bytes()).hexdigest()
    assert row["psnr"] == pytest.approx(np.mean([score["psnr"] for score in row["scenes"]]))
    with (tmp_path / "out/results.csv").open() as stream:
        lines = list(csv.DictReader(stream))
    assert [line["scene"] for line in lines] == ["scene1", "scene2", "scene3", ""]
    assert (float(lines[-1]["psnr"]), json.loads(lines[-1]["spec"])) == (row["psnr"], row["spec"])

    again = ck.bench(cubes=["out/cubes/gap-tv", "out/cubes/truth"], data=scenes, bands=4).results
    assert [(row.label, row.psnr, row.seconds) for row in again] == [
        ("gap-tv", row["psnr"], None),
        ("truth", 100, None),
    ]
    clash = cli("bench", *QUICK, *flags, "--cubes", "out/cubes/gap-tv")
    assert clash.status and "overwrite the input" in clash.err


def test_with_no_data_it_says_that_the_scenes_are_generated(cli):
    result = cli("bench", *QUICK, "--bin", 8, "--scenes", 2, "--set", "framework.damping=0.25")
    assert "These scenes are generated" in result.err
    assert "2 generated scenes, 32×32×28" in result.out and "generated-2" in result.out
    assert "framework.damping = 0.25" in result.out and "share_weights" not in result.out


def test_frames_are_the_cameras_own_with_its_noise(scenes, tmp_path):
    mask = ck.generate_mask(24, 32, 7)
    camera = ck.Camera(mask, tuple(np.linspace(450, 650, 4)), step=1.5, direction="up")
    camera.write(tmp_path / "camera.toml")
    method = ck.load("gap-tv", stages=3)
    clean = ck.bench(method, data=scenes, camera=tmp_path / "camera.toml", metric="mst-python")
    operator = ck.SingleDisperser(mask, 4, 1.5, "up")
    truth = torch.from_numpy(np.load(scenes / "scene1.npy")).permute(2, 0, 1)
    cube = method(operator(truth[None]), operator)[0]
    errors = ((cube * 256).round() - (truth * 256).round()).square().mean((1, 2))
    assert clean.results[0].scenes[0].psnr == pytest.approx(
        (10 * torch.log10(255**2 / errors)).mean().item(), abs=0.01
    )

    first, second = ck.bench([method, method], data=scenes, camera=camera, noise="gaussian:0.5").results
    assert first.psnr == second.psnr < clean.results[0].psnr - 1
    assert (first.label, second.label) == ("gap-tv", "gap-tv (2)")


def test_untrained_gives_cost_alone(cli, tiny, make_scenes):
    flags = ("--method", "tiny.toml", "--data", make_scenes("tall", [1], (48, 32)), "--bands", 4, "--json")
    refused = cli("bench", *flags)
    assert refused.status and "cassikit train --method tiny.toml" in refused.err and not refused.out
    (row,) = json.loads(cli("bench", *flags, "--untrained", "--set", "ballast_mb=80").out)["results"]
    assert row["psnr"] is row["ssim"] is row["sam"] is row["scenes"][0]["psnr"] is None
    assert row["parameters"] == 4 * 4 * 9 and row["gmacs"] == pytest.approx(48 * 32 * 4 * 4 * 9 / 1e9)
    assert 70 < row["peak_memory_mb"] < 120


def test_a_failure_keeps_the_other_rows(cli, tiny, scenes, tmp_path):
    ck.save_weights(tiny("crash", fault="crash"), "crash.safetensors")
    ck.save_weights(tiny("nan", fault="nan"), "nan.safetensors")
    weights = ("--weights", "crash.safetensors", "--weights", "nan.safetensors")
    result = cli("bench", *weights, "--method", "gap-tv", "--data", scenes, "--bands", 4, "--json")
    report = json.loads(result.out)
    assert result.status == 1 and [row["method"] for row in report["results"]] == ["gap-tv"]
    assert [failure["method"] for failure in report["failures"]] == ["crash", "nan"]
    assert "not enough memory" in result.err and "NaN" in result.err


def test_an_interruption_keeps_the_finished_rows(tiny, scenes, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        ck.bench([tiny("good"), tiny("late", fault="interrupt")], data=scenes, bands=4, out=tmp_path / "out")
    saved = Results.model_validate_json((tmp_path / "out/results.json").read_text())
    assert ([row.label for row in saved.results], saved.pending) == (["good"], ["late"])


def test_weights_and_fields_go_to_the_methods_that_they_fit(cli, tiny, scenes, tmp_path):
    for name in "ab":
        ck.save_weights(tiny(), f"{name}.safetensors")
    weights = ["a.safetensors", "b.safetensors"]
    rows = ck.bench(
        ["tiny.toml", "gap-tv"], weights=weights, options={"damping": 0.5}, data=scenes, bands=4
    ).results
    assert [row.label for row in rows] == ["tiny (a.safetensors)", "tiny (b.safetensors)", "gap-tv"]
    assert rows[1].weights_sha256 == hashlib.sha256((tmp_path / weights[1]).read_bytes()).hexdigest()
    assert rows[0].departures == {} and rows[2].departures["framework.damping"] == 0.5


def test_a_mask_of_another_size_needs_bin_or_crop(scenes):
    with pytest.raises(ck.CassiError, match=r"24×32.*12×16.*--bin 2, or --crop"):
        ck.bench("gap-tv", data=scenes, bands=4, mask=np.ones((12, 16)))
    results = ck.bench("gap-tv", stages=1, data=scenes, bands=4, mask=np.ones((12, 40)), crop=True)
    assert results.protocol.scenes[0].shape == (12, 32, 4)


@pytest.mark.parametrize(("kind", "shape"), [("dual-disperser", (24, 38)), ("multi-shot", (2, 1, 24, 32))])
def test_other_cameras_take_scenes_of_their_own_size(scenes, kind, shape):
    camera = ck.Camera(torch.rand(shape).numpy(), (450.0, 500.0, 600.0, 650.0), kind=kind)
    for data in (scenes, None):
        results = ck.bench("gap-tv", stages=2, data=data, scenes=1, camera=camera)
        assert (results.protocol.operator, results.protocol.scenes[0].shape) == (kind, (24, 32, 4))


def test_scenes_of_mixed_sizes_each_get_a_mask(make_scenes):
    make_scenes("mixed", [1], (16, 20))
    results = ck.bench("gap-tv", stages=1, data=make_scenes("mixed", [2], (20, 14)), bands=4)
    assert [scene.shape for scene in results.protocol.scenes] == [(16, 20, 4), (20, 14, 4)]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--method", "gaptv"], "Did you mean 'gap-tv'"),
        (["--set", "dampng=1"], "Did you mean 'framework.damping'"),
        (["--metric", "flot"], "Did you mean 'float'"),
        (["--noise", "loud"], "gaussian:SIGMA"),
        (["--bin", 3], "scene1 is 8×10"),
        (["--save-cubes"], "--out DIR"),
        (["--published"], "not the ten KAIST scenes"),
        (["--cubes", "scenes/scene1.npy"], "no cube for the scene scene2"),
        (["--out", "scenes/scene1.npy"], "Cannot write"),
    ],
)
def test_mistakes_are_named(cli, scenes, flags, message):
    result = cli("bench", *QUICK, "--data", scenes, "--bands", 4, *flags)
    assert result.status and message in result.err


@pytest.mark.slow
def test_two_processes_share_the_scenes_and_give_one_result(scenes, tmp_path, free_port):
    launcher = [
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port}",
    ]
    flags = [*QUICK, "--data", scenes, "--bands", 4, "--noise", "shot:8", "--device", "cpu", "--json"]
    command = [sys.executable, "-m", *launcher, "-m", "--", "cassikit", "bench", *map(str, flags)]
    shared = Results.model_validate_json(subprocess.run(command, capture_output=True, check=True).stdout)
    alone = ck.bench("gap-tv", stages=3, data=scenes, bands=4, noise="shot:8", device="cpu")
    assert shared.protocol == alone.protocol
    for ours, theirs in zip(shared.results[0].scenes, alone.results[0].scenes, strict=True):
        assert (ours.name, ours.psnr) == (theirs.name, pytest.approx(theirs.psnr, abs=1e-3))
