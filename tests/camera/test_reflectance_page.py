"""Runs "From raw files to reflectance" on its own practice files."""

import csv
from pathlib import Path

import numpy as np
from scipy import ndimage

import cassikit as ck

PAGE = "reflectance"


def test_from_raw_files_to_a_plotted_reflectance(cli, blocks, commands):
    code, practice = blocks(PAGE, "python")
    exec(practice, lab := {})
    printed = ""
    for words in commands("".join(blocks(PAGE, "sh"))):
        result = cli(*words)
        assert result.status == 0, result.err
        printed += result.err + result.out
    exec(code, names := {})
    assert blocks(PAGE, "text")[0].splitlines()[1] in printed

    bands = np.interp(names["camera"].wavelengths, lab["nm"], np.arange(len(lab["nm"]))).round().astype(int)
    truth = ndimage.gaussian_filter(lab["scene"][bands].transpose(1, 2, 0), (0.7, 0.7, 0))
    with Path("spectra.csv").open() as table:
        box = [float(row["mean"]) for row in csv.DictReader(table) if row["region"] == "box"]
    assert np.abs(box - truth[68:84, 8:24].mean((0, 1))).mean() < 0.05
    assert Path("reflectance.png").stat().st_size > 10_000

    alone, shots, side = (np.std(ck.read(name) - truth) for name in ("cube.mat", "shots.mat", "sharp.mat"))
    assert max(shots, side) < alone < 0.06
    assert np.abs(ck.read("series.h5") - ck.read("cube.mat")).mean() < 0.002
