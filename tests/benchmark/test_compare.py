import json
from pathlib import Path

import pytest

import cassikit as ck
from cassikit.benchmark.experiment import Experiment
from cassikit.benchmark.leaderboard import Comparison, Run, tables
from cassikit.training import run as training

HEAD = """
steps = 2
batch = 1
patch = 16
bands = 4
data = "train"
val = "val"
test = "scenes"
"""
VARIANTS = """
seeds = [0, 1]
baseline = "wide"
variants = [
    { label = "wide", method = "tiny.toml" },
    { label = "broken", method = "tiny.toml", set = { fault = "crash" }, seeds = [0] },
    { label = "narrow", method = "tiny.toml", set = { network.kernel = 1 }, seeds = [0] },
    { method = "gap-tv", stages = 2, seeds = [0] },
]
"""
EXPERIMENTS = sorted((Path(__file__).parents[2] / "benchmarks/experiments").glob("*.toml"))


@pytest.fixture
def write_experiment(tiny, scenes, make_scenes, tmp_path):
    make_scenes("train", [4], (64, 64))
    make_scenes("val", [5], (32, 32))

    def write(text):
        (tmp_path / "experiment.toml").write_text(HEAD + text)
        return tmp_path / "experiment.toml"

    return write


def test_it_trains_scores_and_ranks_past_a_failure_and_an_interruption(cli, write_experiment, monkeypatch):
    experiment, train, started = write_experiment(VARIANTS), training.Run.train, []

    def train_until_narrow(run, out, **flags):
        started.append(f"{out.parent.name} {run.seed}")
        if started == ["wide 0", "broken 0", "narrow 0"]:
            raise KeyboardInterrupt
        return train(run, out, **flags)

    monkeypatch.setattr(training.Run, "train", train_until_narrow)
    assert cli("compare", experiment, "--out", "out").status
    (before,) = json.loads(Path("out/results.json").read_text())["results"]

    result = cli("compare", experiment, "--out", "out")
    assert result.status == 1 and "resuming from step 2" in result.err and "not enough memory" in result.err
    assert started[3:] == ["wide 0", "wide 1", "broken 0", "narrow 0"]
    saved = Comparison.model_validate_json(Path("out/results.json").read_text())
    runs = {run.label: run for run in saved.results}
    assert {label: run.steps for label, run in runs.items()} == {
        "wide, seed 0": 2,
        "wide, seed 1": 2,
        "narrow": 2,
        "gap-tv": 0,
    }
    assert (
        runs["wide, seed 0"].weights_sha256 == before["weights_sha256"] != runs["wide, seed 1"].weights_sha256
    )
    alone = ck.bench(weights="out/runs/narrow/seed-0", data="scenes", bands=4).results[0]
    assert (runs["narrow"].psnr, runs["narrow"].parameters) == (alone.psnr, 16)
    assert "not converged quality" in result.out and "network.kernel = 1" in result.out
    assert {file.stem for file in Path("out/figures").glob("*.png")} == {"training", "quality-time", "scene"}


def test_a_variant_trains_for_its_share_of_the_budget_that_is_asked_for(cli, write_experiment):
    variants = """variants = [
        { label = "whole", method = "tiny.toml" },
        { label = "half", method = "tiny.toml", share = 0.5 },
        { label = "sliver", method = "tiny.toml", share = 0.01 },
    ]"""
    result = cli("compare", write_experiment(variants), "--out", "out", "--steps", 6)
    runs = json.loads(Path("out/results.json").read_text())["results"]
    assert {run["label"]: run["steps"] for run in runs} == {"whole": 6, "half": 3, "sliver": 1}
    assert "for 6 steps; half for 3 steps; sliver for 1 step." in " ".join(result.out.split())
    assert Experiment(minutes=60).budget(0.1) == {"minutes": 6}


def test_the_leaderboard_pairs_seeds_with_the_baseline(scenes):
    def run(variant, seed, psnr, scores):
        curve = [(minute, minute, score) for minute, score in enumerate(scores, 1)]
        facts = {"psnr": psnr, "ssim": 1, "sam": 0, "seconds": 1, "steps": 3, "minutes": 3, "scenes": []}
        return Run(method=variant, label=variant, variant=variant, training_seed=seed, curve=curve, **facts)

    runs = [
        run("old", 0, 30, [20, 25, 28]),
        run("old", 1, 31, [20, 25, 29]),
        run("new", 0, 33, [28, 30, 31]),
        run("new", 1, 32, [28, 30, 31]),
        run("bad", 1, 20, [10, 11, 12]),
    ]
    protocol = ck.bench(cubes=scenes, data=scenes, bands=4).protocol
    experiment = Experiment(minutes=3, baseline="old")
    (table,) = tables(Comparison(results=runs, protocol=protocol, machine="", experiment=experiment))
    assert [[*row[:4], *row[-2:]] for row in table.rows] == [
        ["new", "2", "32.50", "0.71", "+2.00", "1.50"],
        ["old", "2", "30.50", "0.71", "+0.00", "3.00"],
        ["bad", "1", "20.00", "–", "-11.00", "–"],
    ]


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("", [], "names no method"),
        ('method = ["gap-tv"]', [], "Did you mean 'methods'"),
        ('methods = ["gap-tv", "gap-tv"]', [], "its own label"),
        ('methods = ["gap-tv"]\nbaseline = "gap"', [], "Unknown baseline"),
        ('variants = [{ method = "tiny.toml", set = { kernel = "big" } }]', [], "kernel = 'big'"),
        ('methods = ["tiny.toml"]', ["--data", "scenes"], "also in --data"),
        ('methods = ["tiny.toml"]', ["--test", "absent"], "no such folder"),
        ('variants = [{ method = "tiny.toml", share = 0 }]', [], "share"),
        ("version = 2", [], "Upgrade cassikit"),
    ],
)
def test_mistakes_are_refused_before_any_training(cli, write_experiment, text, flags, message):
    result = cli("compare", write_experiment(text), "--out", "out", *flags)
    assert result.status and message in result.err and not Path("out").exists()


def test_all_learned_reads_the_registry():
    names = [variant.label for variant in Experiment(all_learned=True, skip=["[!dg]*"]).lineup()]
    assert "default" in names and "gap-tv" not in names and "pgdudst" not in names


@pytest.mark.parametrize("path", EXPERIMENTS, ids=lambda path: path.stem)
def test_the_shipped_experiments_name_real_methods_and_fields(path):
    experiment = Experiment.read(path, {"steps": 1, "all_learned": False})
    assert experiment.minutes is None and experiment.lineup()
