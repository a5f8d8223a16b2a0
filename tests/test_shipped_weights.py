"""The shipped weights give the figures of their cards and of the manual."""

import re
from pathlib import Path

import pytest

import cassikit as ck
from cassikit.training.cameras import Cameras
from cassikit.training.data import SIDE, Split
from cassikit.training.validation import Validation

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("name", ["default", "pgdudst"])
def test_a_card_gives_the_validation_score(data, name, two_threads):
    method, operator = ck.load(name), ck.SingleDisperser(ck.generate_mask(SIDE, SIDE))
    split = Split.find(None, data / "cave/val", 1, None)
    assert [scene.name for scene in split.validation] == method.card["validation"]
    validation = Validation(
        split.validation_cubes(operator.wavelengths), Cameras(operator, None, False, False), method
    )
    score = validation(ck.Runner(method, precision="fp32")).psnr
    assert score == pytest.approx(method.card["validation_psnr"], abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["default", "pgdudst", "gap-tv"])
def test_the_manual_gives_the_test_score(data, name):
    results = ck.bench(name, data=data / "cave/test", mask=data / "masks/simulation_256.mat", binning=2)
    stated = re.search(
        rf"^\| `{name}` \| (\d+\.\d\d) \|", (ROOT / "docs/results.md").read_text("utf-8"), re.M
    )
    assert results.results[0].psnr == pytest.approx(float(stated[1]), abs=0.03)
    if name != "gap-tv":
        assert f"{float(stated[1]):.1f}" in (ROOT / "README.md").read_text("utf-8")
