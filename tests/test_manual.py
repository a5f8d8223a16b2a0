"""The manual: its commands run and print what it shows, its links lead somewhere, and its lists are whole."""

import re
import tomllib
from pathlib import Path

import pytest

import cassikit as ck
from cassikit import limits

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def words_of(text):
    """The text without its figures and spacing, which depend on the machine."""
    return " ".join(re.sub(r"-?\d+(\.\d+)?", "0", text).split())


@pytest.fixture
def follow(cli, blocks, commands):
    """Runs a page from top to bottom, or its first `count` blocks, and checks the output that it shows.

    `extra` holds flags, by command, that make it quick. Nothing is downloaded.
    """

    def run(page, extra=None, count=None):
        printed = ""
        for language, text in blocks(page)[:count]:
            if language == "python":
                exec(text, {})
            elif language == "toml":
                Path("spec.toml").write_text(text)
            elif language == "text":
                # Tables are trimmed on the page, so their rows are known by the first word.
                for line in text.splitlines():
                    assert words_of(line.strip().split("  ")[0]) in words_of(printed)
            else:
                printed = ""
                for words in commands(text):
                    if words[0] != "data":
                        result = cli(*words, *(extra or {}).get(words[0], []))
                        assert result.status == 0, result.err
                        printed += result.err + result.out

    return run


@pytest.fixture
def first_files(follow):
    """The scene, mask and frame of "Getting started", which other pages use."""
    follow("getting-started", count=1)
    ck.simulate("scene.npy", "mask.npy", noise="shot:11", out="frame.npy")


def test_getting_started(follow):
    follow("getting-started", {"bench": ["--bin", 8]})
    scene, cube = ck.read("scene.npy"), ck.read("cube.npy")
    assert abs(cube - scene).mean() < 0.25 * scene.mean()
    assert Path("report/report.html").exists() and Path("cubes.html").exists()


def test_spoilt_frames(first_files, follow):
    follow("spoilt-frames", count=3)
    scene = ck.read("scene.npy")
    assert abs(ck.read("cleaned.npy") - scene).mean() < 0.25 * scene.mean()


def test_calibration(first_files, follow):
    follow("calibration", count=5)
    assert ck.Camera.read("camera.toml").alignment.shift[0] == pytest.approx(0.6, abs=0.05)


@pytest.mark.parametrize("page", ["methods", "pictures", "spectra"])
def test_pages_that_go_on_from_getting_started(first_files, follow, page):
    ck.write("cube.npy", ck.read("scene.npy"))
    follow(page, {"bench": ["--scenes", 1, "--bin", 8]})


def test_files(first_files, blocks, capsys):
    exec(*blocks("files", "python"), {})
    assert [capsys.readouterr().out] == blocks("files", "text")


def test_outputs(first_files, cli, blocks, commands):
    Path("mine.preview.png").write_text("mine")
    (words,) = commands(*blocks("outputs", "sh"))
    result = cli(*words)
    assert result.status == 1 and words_of(*blocks("outputs", "text")) in words_of(result.err)


@pytest.fixture
def small_cave(cli):
    """Small scenes stand in for CAVE's, as a folder comes before a data set of the same name."""
    camera = ck.Camera(ck.generate_mask(32, 32))
    for seed, name in enumerate(["train/a", "train/b", "train/c", "val/d", "test/e"]):
        ck.write(f"cave/{name}.npy", ck.generate_scene(32, 32, camera.wavelengths, seed).transpose(1, 2, 0))
    ck.write("mask.npy", camera.mask)


@pytest.mark.slow
def test_your_own_method(small_cave, blocks, registry):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    (experiment,) = blocks("your-own-method", "toml")
    Path("ablation.toml").write_text(experiment.replace("minutes = 5", "steps = 2\npatch = 16"))
    exec("\n".join(blocks("your-own-method", "python")).replace("steps=20", "steps=2, data='cave/train'"), {})
    assert Path("ablation/table.tex").read_text("utf-8").count(r"$\pm$") >= 6
    logs = [EventAccumulator(str(folder)).Reload() for folder in Path("ablation").rglob("tensorboard")]
    assert [[point.step for point in log.Scalars("training/loss")] for log in logs] == [[1, 2]] * 6


@pytest.mark.slow
def test_mask_design(small_cave, follow):
    follow("mask-design", {"mask": ["--steps", 2]})
    assert ck.read("designed.png").shape == (256, 256)


@pytest.mark.slow
def test_training(small_cave, follow):
    ck.simulate("cave/test/e.npy", "mask.npy", out="frame.npy")
    follow("training", {"train": ["--steps", 1, "--patch", 16]})
    assert ck.read("cube.hdr").shape == (32, 32, 28)
    assert Path("final/weights.safetensors").exists()


def test_reference(follow):
    follow("reference")
    assert ck.build("spec.toml").spec.denoiser.options["dense_block"] is False
    text = (ROOT / "docs/reference.md").read_text("utf-8")
    assert all(f"| {limit:,} |" in text for limit in (limits.MAX_SIDE, limits.MAX_BANDS, limits.MAX_STAGES))


def test_the_architecture_names_every_package_in_its_layer_and_every_plugin():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    layers = project["tool"]["importlinter"]["contracts"][0]["layers"]
    text = (ROOT / "docs/architecture.md").read_text("utf-8")
    assert re.findall(r"^\| (\d+) \| `(\w+)` \|", text, re.M) == [
        (str(number), name) for number, layer in enumerate(layers, 1) for name in layer.split(" | ")
    ]
    plugins = sorted(file.parent.name for file in ROOT.glob("plugins/*/__init__.py"))
    assert re.findall(r"^\| `(cassikit_\w+)` \|", text, re.M) == plugins


def test_the_api_page_has_every_public_name():
    listed = re.findall(r"^::: cassikit\.(\w+)", (ROOT / "docs/api.md").read_text("utf-8"), re.M)
    assert set(listed) == {*ck.__all__, "metrics", "testing"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
