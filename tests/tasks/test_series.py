"""Stacks of frames, and the stacked cubes that they give."""

import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
from scipy.io import loadmat, savemat

import cassikit as ck
from cassikit.files.stacks import frames_in

MASK = ck.generate_mask(12, 14)
CAMERA = ck.Camera(MASK, (450, 500, 550, 600, 650))
FRAMES = np.array(
    [ck.simulate(np.full((12, 14, 5), level), camera=CAMERA) for level in (100, 300, 200)]
).round()
FLAGS = ("--mask", "mask.npy", "--bands", 5, "--method", "gap-tv", "--stages", 2)


def pages(path):
    with tifffile.TiffWriter(path) as file:
        for frame in FRAMES:
            file.write(frame.astype("u2"), compression="zlib", metadata=None)


def hdf5(path, values=FRAMES, **attributes):
    with h5py.File(path, "w") as file:
        file.create_dataset("entry/data", data=values, compression="gzip").attrs.update(attributes)


STACKS = {
    "plain.tif": lambda path: tifffile.imwrite(path, FRAMES, photometric="minisblack"),
    "imagej.tif": lambda path: tifffile.imwrite(path, FRAMES.astype(">u2"), imagej=True, truncate=True),
    "pages.tif": pages,
    "series.tif": lambda path: [tifffile.imwrite(path, frame, append=True) for frame in FRAMES],
    "first.h5": hdf5,
    "scaled.h5": lambda path: hdf5(path, (2 * FRAMES).astype("i4"), scale_factor=0.5),
    "v73.mat": lambda path: hdf5(path, FRAMES.transpose(0, 2, 1), MATLAB_class="single"),
    "last.mat": lambda path: savemat(path, {"meas": FRAMES.transpose(1, 2, 0)}),
    "first.mat": lambda path: savemat(path, {"meas": FRAMES}),
    "first.npy": lambda path: np.save(path, FRAMES),
}


@pytest.mark.parametrize("name", STACKS)
def test_a_stack_is_read_frame_by_frame(tmp_path, name):
    STACKS[name](tmp_path / name)
    frames = frames_in(tmp_path / name, CAMERA.frame_shape)
    np.testing.assert_array_equal([np.asarray(frame) for frame in frames], FRAMES)


@pytest.mark.parametrize(
    ("out", "read"),
    [
        ("c.npy", np.load),
        ("c.h5", lambda path: h5py.File(path)["img"][()]),
        ("c.tif", lambda path: tifffile.imread(path).transpose(0, 2, 3, 1)),
        ("c.mat", lambda path: loadmat(path)["img"]),
    ],
)
def test_a_stack_gives_one_stacked_file(cli, out, read):
    np.save("mask.npy", MASK)
    pages("stack.tif")
    assert cli("reconstruct", "stack.tif", *FLAGS, "--out", out).out == f"{out}\n"
    expected = ck.reconstruct(list(FRAMES), camera=CAMERA, method="gap-tv", stages=2)
    np.testing.assert_array_equal(read(out), expected)
    np.testing.assert_array_equal(ck.read(out), expected)
    assert out == "c.npy" or ck.read_provenance(out)["method"] == "gap-tv"


def test_python_gets_the_series_and_its_sigma(tmp_path):
    cubes, sigmas = ck.reconstruct(
        FRAMES, camera=CAMERA, method="default", uncertainty=True, out=tmp_path / "c.h5"
    )
    np.testing.assert_allclose(cubes.mean((1, 2, 3)), [100, 300, 200], rtol=0.1)
    np.testing.assert_array_equal(ck.read(tmp_path / "c.sigma.h5"), sigmas)


def test_a_long_series_is_never_held_in_memory(tmp_path):
    camera = ck.Camera(ck.generate_mask(10, 300))
    frame = ck.simulate(np.ones((10, 300, 28)), camera=camera)
    tifffile.imwrite(tmp_path / "long.tif", np.array([frame] * 40))
    options = {"camera": camera, "method": ck.load("gap-tv", stages=1), "calibrate": False, "stream": True}
    results = ck.reconstruct(tmp_path / "long.tif", out=tmp_path / "c.npy", **options)
    next(results)
    tracemalloc.start()
    times = [result.time for result in results]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert times == list(range(1, 40)) and peak < (tmp_path / "c.npy").stat().st_size / 4


def test_a_bad_series_names_its_frame_and_leaves_the_earlier_file(cli):
    np.save("mask.npy", MASK)
    np.save("stack.npy", FRAMES * np.array([1, 0, 1])[:, None, None])
    Path("c.h5").write_text("earlier")
    assert (
        "frame 2 of stack.npy holds no light" in cli("reconstruct", "stack.npy", *FLAGS, "--out", "c.h5").err
    )
    assert "holds no time series" in cli("reconstruct", "stack.npy", *FLAGS, "--out", "c.hdr").err
    results = ck.reconstruct(FRAMES, camera=CAMERA, method="gap-tv", out="c.h5", stream=True)
    next(results)
    results.close()
    assert Path("c.h5").read_text() == "earlier" and not list(Path().glob(".partial*"))
