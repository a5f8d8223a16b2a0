"""The commands and code on the pages about getting started, training and the reference."""

import re
from pathlib import Path

import pytest

import cassikit as ck
from cassikit import limits

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture
def follow(cli, blocks, commands):
    """Runs a page from top to bottom. `extra` holds flags, by command, that make it quick."""

    def run(page, extra):
        for language, text in blocks(page):
            if language == "python":
                exec(text, {})
            elif language == "toml":
                Path("spec.toml").write_text(text)
            else:
                for words in commands(text):
                    result = cli(*words, *extra.get(words[0], []))
                    assert result.status == 0, result.err

    return run


def test_getting_started(follow):
    follow("getting-started", {"bench": ["--scenes", 1, "--bin", 8]})
    scene, cube = ck.read("scene.npy"), ck.read("cube.npy")
    assert abs(cube - scene).mean() < 0.25 * scene.mean()
    assert Path("report/report.html").exists() and Path("cubes.html").exists()


def test_training(follow):
    camera = ck.Camera(ck.generate_mask(32, 32))
    for seed, name in enumerate(["scenes/a", "scenes/b", "scenes/c", "validation/d"]):
        ck.write(f"{name}.npy", ck.generate_scene(32, 32, camera.wavelengths, seed).transpose(1, 2, 0))
    ck.write("mask.tif", camera.mask)
    ck.simulate("validation/d.npy", "mask.tif", out="capture.tif")
    follow(
        "training",
        {"train": ["--steps", 1, "--patch", 16], "bench": ["--scenes", 1, "--bin", 8]},
    )
    assert ck.read("cube.hdr").shape == (32, 32, 28)


def test_reference(follow):
    follow("reference", {})
    assert ck.build("spec.toml").spec.denoiser.options["dense_block"] is False
    text = (ROOT / "docs/reference.md").read_text("utf-8")
    assert all(f"| {limit:,} |" in text for limit in (limits.MAX_SIDE, limits.MAX_BANDS, limits.MAX_STAGES))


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
