"""Runs "Your own camera" on the files that a simulated lab would record."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import tifffile

import cassikit as ck
from cassikit.data.generated import generate_scene

PAGE = "your-own-camera"


def test_from_raw_files_to_a_viewed_cube(cli, blocks, commands):
    rng, camera = np.random.default_rng(0), ck.Camera(ck.generate_mask(72, 72))
    scenes = [150 * generate_scene(72, 72, camera.wavelengths, seed).transpose(1, 2, 0) for seed in (0, 1)]
    dark, gain = rng.uniform(40, 60, (96, 150)), rng.uniform(0.9, 1.1, (96, 150))
    drifted = replace(camera, alignment=ck.Alignment(shift=(0.6, 0)))
    images = {
        "mask": 255 * camera.mask,
        "capture": ck.simulate(scenes[0], camera=camera),
        "dark": dark,
        "flat": dark + 2000 * gain,
        # 532 nm falls between the 15th and 16th bands, 29 pixels along.
        "laser": dark + 3000 * gain * np.pad(camera.mask, ((10, 14), (12 + 29, 37))),
    }
    for number, scene in enumerate(scenes, 1):
        images[f"raw{number}"] = dark + gain * np.pad(
            ck.simulate(scene, camera=drifted), ((10, 14), (12, 12))
        )
    for name, image in images.items():
        tifffile.imwrite(f"{name}.tif", image.round().astype(np.uint16))
    Path("wavelengths.csv").write_text("\n".join(["wavelength (nm)", *map(str, camera.wavelengths)]))

    for words in commands("".join(blocks(PAGE, "sh"))):
        result = cli(*words)
        assert result.status == 0, result.err
    for code in blocks(PAGE, "python"):
        exec(code, {})
    Path("example.toml").write_text(*blocks(PAGE, "toml"))

    assert ck.Camera.read("example.toml").frame_shape == (72, 126)
    assert abs(ck.Camera.read("camera.toml").alignment.shift[0] - 0.6) < 0.05
    best = ck.reconstruct(ck.simulate(scenes[1], camera=drifted), camera=drifted)
    assert np.linalg.norm(ck.read("scene-raw2.hdr") - scenes[1]) < 1.2 * np.linalg.norm(best - scenes[1])
    assert Path("scenes.html").stat().st_size > 10_000
