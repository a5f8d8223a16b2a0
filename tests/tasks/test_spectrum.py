import csv
import io
import statistics
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cassikit as ck
from cassikit.pictures.figures import spectrum_figure

RNG = np.random.default_rng(0)
CUBE, SIGMA = RNG.random((2, 9, 12, 3), np.float32)
NM = [450, 532.5, 650]


def table(text):
    return list(csv.DictReader(io.StringIO(text)))


def column(rows, name):
    return [float(row[name]) for row in rows]


def test_regions_give_their_mean_spread_and_sigma(cli):
    ck.write("cube.mat", CUBE, NM)
    ck.write("cube.sigma.mat", SIGMA, NM)
    result = cli("spectrum", "cube.mat", "--region", "2:5,7:", "--region", "=1+1=8,11", "--out", "a.csv")
    assert result == (0, "a.csv\n", "")
    rows = table(Path("a.csv").read_text())
    assert list(rows[0]) == ["region", "wavelength_nm", "mean", "std", "sigma", "pixels"]
    assert [(row["region"], row["pixels"]) for row in rows] == 3 * [("2:5,7:", "15")] + 3 * [("'=1+1", "1")]
    assert column(rows, "wavelength_nm") == 2 * NM
    for band, row in enumerate(rows[:3]):
        places = [(y, x, band) for y in (2, 3, 4) for x in range(7, 12)]
        values, sigmas = ([float(array[place]) for place in places] for array in (CUBE, SIGMA))
        right = statistics.mean(values), statistics.pstdev(values), statistics.mean(sigmas)
        assert [float(row[name]) for name in ("mean", "std", "sigma")] == pytest.approx(right, rel=1e-6)
    assert column(rows[3:], "mean") == pytest.approx(CUBE[8, 11]) and column(rows[3:], "std") == [0, 0, 0]


def test_the_whole_picture_is_printed_in_counts_and_assumptions_are_told(cli):
    np.save("cube.npy", np.full((9, 12, 3), 60_000, np.uint16))
    np.save("cube.sigma.npy", SIGMA[1:])
    result = cli("spectrum", "cube.npy")
    assert result.out.splitlines()[:2] == [
        "region,wavelength_nm,mean,std,pixels",
        "all,450.0,60000.0,0.0,108",
    ]
    assert "has no wavelengths" in result.err and "cube.sigma.npy is left out" in result.err
    assert (
        column(table(cli("spectrum", "cube.npy", "--wavelengths", "700:900").out), "wavelength_nm")[1] == 800
    )


@pytest.mark.parametrize("kind", ["array", "grey", "palette"])
def test_each_label_is_a_region(tmp_path, kind):
    numbers = labels = RNG.choice(np.array([0, 2, 200], np.uint8), (9, 12))
    if kind != "array":
        image = Image.fromarray(numbers)
        if kind == "palette":
            image.putpalette(RNG.bytes(768))
        image.save(labels := tmp_path / "labels.png")
    spectra = ck.spectrum(CUBE, labels=labels, wavelengths=NM)
    assert list(spectra) == ["2", "200"]
    for name, found in spectra.items():
        weights = (numbers == int(name)) / (numbers == int(name)).sum()
        np.testing.assert_allclose(found.mean, np.einsum("yx,yxb->b", weights, CUBE))
        assert found.pixels == np.count_nonzero(weights) and found.sigma is None


def test_a_series_has_a_spectrum_for_each_frame(cli):
    np.save("series.npy", [CUBE, 2 * CUBE])
    np.save("series.sigma.npy", [SIGMA, 3 * SIGMA])
    rows = table(cli("spectrum", "series.npy", "--region", "4,5", "--plot", "plot.svg").out)
    assert column(rows, "frame") == [0, 0, 0, 1, 1, 1]
    assert column(rows, "mean") == pytest.approx([*CUBE[4, 5], *2 * CUBE[4, 5]])
    assert column(rows, "sigma") == pytest.approx([*SIGMA[4, 5], *3 * SIGMA[4, 5]])
    assert "4,5, frame 1" in Path("plot.svg").read_text("utf-8")


def test_the_plot_runs_by_wavelength_and_shades_the_margin():
    (axes,) = spectrum_figure([600, 500], {"a": (np.array([4, 2]), np.array([1, 0.5]))}, "Value", "").axes
    assert axes.lines[0].get_xydata().tolist() == [[500, 2], [600, 4]]
    corners = set(map(tuple, axes.collections[0].get_paths()[0].vertices))
    assert corners == {(500, 1.5), (500, 2.5), (600, 3), (600, 5)}


def test_nan_is_never_averaged_away(caplog):
    spoilt = CUBE.copy()
    spoilt[0, 0, 1] = np.nan
    spectra = ck.spectrum(spoilt, ["bad=:2,:2", "good=2:,2:"], wavelengths=NM)
    assert np.isnan(spectra["bad"].mean).tolist() == [False, True, False] and "'bad' holds NaN" in caplog.text
    assert np.isfinite(spectra["good"].mean).all()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--region 2:5", "rows and then columns"),
        ("--region -2:5,1", "rows and then columns"),
        ("--region 2:10,0:3", "past the cube's 9 rows"),
        ("--region 0,12", "past the cube's 12 columns"),
        ("--region 3:3,0:3", "has no rows"),
        ("--region a=1,1 --region a=2,2", "Two regions are named 'a'"),
        ("--labels turned.npy", "is 12×9, but the cube is 9×12"),
        ("--labels fractions.npy", "whole numbers"),
        ("--labels empty.npy", "has 0 regions"),
        ("--labels many.csv --plot a.png", "107 spectra, past the limit of 40"),
        ("--labels many.csv --out many.csv", "would overwrite the input"),
        ("--out cube.npy", "must end in .csv"),
    ],
)
def test_mistakes_are_named_and_write_nothing(cli, flags, message):
    arrays = {"cube": CUBE, "turned": np.ones((12, 9)), "fractions": CUBE[..., 0], "empty": np.zeros((9, 12))}
    for name, array in arrays.items():
        np.save(name, array)
    np.savetxt("many.csv", np.arange(108).reshape(9, 12)[::-1], "%d", ",")
    before = {file: file.read_bytes() for file in Path().iterdir()}
    result = cli("spectrum", "cube.npy", *flags.split())
    assert result.status == 1 and message in result.err
    assert {file: file.read_bytes() for file in Path().iterdir()} == before
