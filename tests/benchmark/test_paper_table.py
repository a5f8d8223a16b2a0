import re

import pytest

from cassikit.benchmark.paper_table import paper_table
from cassikit.benchmark.results import Protocol, Results, Row, SceneRecord, SceneScore
from cassikit.pictures.latex import escaped


def results(names):
    scenes = [SceneRecord(name=name, sha256="", shape=(8, 8, 2), mask_sha256="") for name in names]
    protocol = Protocol(
        data="/home/ada/scenes",
        mask="/home/ada/mask.mat",
        bin=1,
        operator="single disperser",
        step=2,
        direction="right",
        wavelengths=[450, 650],
        noise="shot:11",
        definition="float",
        seed=0,
        scenes=scenes,
    )
    return Results(protocol=protocol, machine="one CPU")


def run(psnrs, ssim, **facts):
    scenes = [SceneScore(name="", psnr=psnr, ssim=ssim) for psnr in psnrs]
    mean = None if None in psnrs else sum(psnrs) / len(psnrs)
    return Row(method="", label="", psnr=mean, ssim=ssim, scenes=scenes, **facts)


def cells(latex):
    return [line.removesuffix(r" \\").split(" & ") for line in latex.splitlines() if line.endswith(r"\\")]


def test_scenes_the_mean_the_best_and_the_deviation_over_seeds():
    methods = {
        "new_net": [run([30, 36], 0.90, parameters=1_500_000), run([32, 38], 0.92, parameters=1_500_000)],
        "old": [run([33, 31], 0.91)],
        "untrained": [run([None, None], None, parameters=2_000_000)],
    }
    latex = paper_table(results(["toy", "a&b"]), methods, "Each had 5 minutes.")
    best = r"\textbf{0.910}"
    assert cells(latex) == [
        ["Method", "Params (M)", "toy", r"a\&b", "Mean"],
        [r"new\_net", "1.50", "31.00", r"\textbf{37.00}", r"\textbf{34.00} $\pm$ 1.41"],
        ["", "", best, best, best + r" $\pm$ 0.014"],
        ["old", "--", r"\textbf{33.00}", "31.00", "32.00"],
        ["", "", best, best, best],
        ["untrained", "2.00", "--", "--", "--"],
        ["", "", "--", "--", "--"],
    ]
    assert r"\begin{tabular}{lcccc}" in latex
    assert all(words in latex for words in ("over 2 seeds", "11-bit shot noise", "Each had 5 minutes."))
    assert "ada" not in latex and "mask.mat" not in latex


def test_many_scenes_with_long_names_are_numbered_and_shared_among_tables():
    names = [f"a long name {index}" for index in range(13)]
    tables = paper_table(results(names), {"one": [run(range(13), 1)]}).split("\n\n")
    assert [re.findall(r"& (S\d+)", table) for table in tables] == [
        [f"S{number}" for number in numbers] for numbers in (range(1, 8), range(8, 14))
    ]
    assert "S13: a long name 12" in tables[1] and cells(tables[1])[1][-2:] == ["12.00", "6.00"]
    assert "textbf" not in "".join(tables)


@pytest.mark.parametrize(
    ("text", "latex"),
    [
        (r"\input{x}", r"\textbackslash{}input\{x\}"),
        ("a\n\nb--c", "a b-{}-c"),
        ("λ-Net, MixS²", r"$\lambda$-Net, MixS$^2$"),
        ("café cafe\u0301", r"caf\'{e} caf\'{e}"),
        ("花", r"\ifdefined\Umathchar{}花\else{}U+82B1\fi{}"),
    ],
)
def test_text_stays_text(text, latex):
    assert escaped(text) == latex
