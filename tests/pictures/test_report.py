import csv
import json

import numpy as np
import pytest

import cassikit as ck
from cassikit.pictures.figures import scene_figure, training_figure
from cassikit.pictures.report import file_stems
from cassikit.pictures.snapshots import Viewpoint
from cassikit.pictures.tables import Table

NAMES = ["<script>document.title=1<\\script>", "=1+1", "[red]$\\bad{_}$ 50% & #1^~"]


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    for seed, name in enumerate(NAMES):
        np.save(folder / f"{name}.npy", np.random.default_rng(seed).random((16, 16, 2)))
    out = tmp_path_factory.mktemp("out")
    spec = ck.Spec(name=NAMES[2], framework="gap", denoiser="tv", stages=2)
    ck.bench([spec, "gap-tv"], data=folder, bands=2, out=out, figures="pdf")
    return out


def test_the_page_shows_names_as_text_with_every_figure(browser, out):
    browser.get((out / "report.html").as_uri())
    assert browser.title == "CASSI benchmark"
    assert set(NAMES) <= {cell.text for cell in browser.find_elements("tag name", "td")}
    widths = browser.execute_script("return [...document.images].map(image => image.naturalWidth)")
    assert len(widths) == 1 + len(NAMES) and min(widths) > 500
    assert browser.get_log("browser") == []


def test_the_page_says_what_ran_and_marks_the_best_on_a_phone(browser, phone, out):
    browser.get((out / "report.html").as_uri())
    text = browser.find_element("tag name", "body").text
    assert "2 methods were tested on 3 scenes of 16×16×2" in text and "gap-tv: GAP-TV" in text
    assert [term.text for term in browser.find_elements("tag name", "dt")][:3] == [
        "PSNR, dB",
        "SSIM",
        "SAM, °",
    ]

    rows = json.loads((out / "results.json").read_text(encoding="utf-8"))["results"]
    means, scenes = browser.find_elements("tag name", "table")
    angles = [cell.text for cell in means.find_elements("css selector", "td:nth-child(4) strong")]
    assert angles == [f"{min(row['sam'] for row in rows):.2f}"]
    psnrs = [cell.text for cell in scenes.find_elements("css selector", "td:nth-child(3) strong")]
    assert psnrs == [f"{max(row['scenes'][index]['psnr'] for row in rows):.2f}" for index in range(3)]

    assert browser.execute_script("return document.documentElement.scrollWidth") == phone
    ssim = means.find_element("css selector", "td:nth-child(3)").rect
    assert ssim["x"] + ssim["width"] < phone


def test_figures_are_written_as_asked(out):
    figures = list((out / "figures").glob("*.pdf"))
    assert len(figures) == 1 + len(NAMES) and all(file.read_bytes().startswith(b"%PDF") for file in figures)


def test_names_stay_text_in_latex_and_csv(out):
    latex = (out / "table.tex").read_text(encoding="utf-8")
    assert (
        r"{[}red{]}\$\textbackslash{}bad\{\_\}\$ 50\% \& \#1\textasciicircum{}\textasciitilde{} & " in latex
    )
    assert latex.isascii() and str(out.parent) not in latex
    with (out / "results.csv").open(encoding="utf-8") as stream:
        assert {row["scene"] for row in csv.DictReader(stream)} == {NAMES[0], "'=1+1", NAMES[2], ""}


def test_names_stay_text_in_the_terminal(capsys):
    Table("Title", ["Name"], [[NAMES[2]], ["a\x1b[2Jb :smile:"]]).show()
    shown = capsys.readouterr().out
    assert NAMES[2] in shown and "a [2Jb :smile:" in shown


def test_the_figure_reads_the_colourful_region_and_gives_its_correlation():
    truth = np.full((5, 32, 32), 0.3, np.float32)
    truth[:, 8:12, 20:24] = np.linspace(0.1, 0.9, 5)[:, None, None]
    view = Viewpoint(truth, [450, 500, 550, 600, 650])
    np.testing.assert_allclose(view.truth.spectrum, np.linspace(0.1, 0.9, 5), rtol=1e-6)
    dim = view.snapshot(truth / 2, truth)
    np.testing.assert_allclose(dim.error, truth.mean(0) / 2, rtol=1e-6)
    figure = scene_figure(view, {"dim": dim, "mirrored": view.snapshot(truth[::-1], truth)})
    legend = [text.get_text() for text in figure.axes[-1].get_legend().get_texts()]
    assert legend == ["Truth", "dim, correlation 1.0000", "mirrored, correlation -1.0000"]
    assert sum(len(axes.images) for axes in figure.axes) == 5 + 2 * 6


def test_file_stems_stay_in_their_folder_and_apart():
    stems = file_stems(["../a", "A", "..", "truth", "mst++"], taken=["truth"])
    assert list(stems.values()) == ["a", "A_", "unnamed", "truth_", "mst++"]


def test_each_seed_is_drawn_against_time_and_against_steps():
    curves = {"DST": [[(40, 0.5, 26.0), (90, 1.0, 27.0)], [(30, 0.6, 25.5), (70, 1.1, 27.5)]]}
    drawn = {
        axes.get_xlabel(): [line.get_xydata().tolist() for line in axes.lines]
        for axes in training_figure(curves).axes
    }
    assert drawn == {
        "Minutes of training": [[[0.5, 26], [1, 27]], [[0.6, 25.5], [1.1, 27.5]]],
        "Steps": [[[40, 26], [90, 27]], [[30, 25.5], [70, 27.5]]],
    }
