"""Runs "Your own camera" on the files that a simulated lab would record."""

from pathlib import Path

import numpy as np
import tifffile

import cassikit as ck

PAGE = "your-own-camera"


def test_from_raw_files_to_a_viewed_cube(cli, blocks, commands):
    code, practice = blocks(PAGE, "python")
    exec(practice, lab := {})
    scenes, drifted = lab["scenes"], lab["drifted"]
    for name, image in lab["images"].items():  # A real sensor gives whole counts.
        tifffile.imwrite(f"{name}.tif", (image * (255 if name == "mask" else 1)).round().astype(np.uint16))

    for words in commands("".join(blocks(PAGE, "sh"))):
        result = cli(*words)
        assert result.status == 0, result.err
    exec(code, {})
    Path("example.toml").write_text(*blocks(PAGE, "toml"))

    assert ck.Camera.read("example.toml").frame_shape == (72, 126)
    assert abs(ck.Camera.read("camera.toml").alignment.shift[0] - 0.6) < 0.05
    best = ck.reconstruct(ck.simulate(scenes[1], camera=drifted), camera=drifted)
    assert np.linalg.norm(ck.read("scene-raw2.hdr") - scenes[1]) < 1.2 * np.linalg.norm(best - scenes[1])
    assert Path("scenes.html").stat().st_size > 10_000
