"""Measure methods under lamps that they are not told of.

python benchmarks/lighting.py lamps --data "$CAVE/test" --mask "$CAVE/mask.mat" --bin 2 default gap-tv
python benchmarks/lighting.py sweep --data "$CAVE/test" default gap-tv
"""

import logging
from pathlib import Path
from typing import Annotated

import colour
import numpy as np
import torch
import typer

import cassikit as ck
from cassikit.cli import flags
from cassikit.data.folder import CAVE_WAVELENGTHS, find_scenes
from cassikit.data.spectra import resampling_matrix
from cassikit.metrics import psnr

app = typer.Typer(add_completion=False)
Data = Annotated[Path, typer.Option()]
#: The CIE's illuminants are for reporting. Settings are chosen with `sweep`, whose lamps are random.
LAMPS = ("E", "A", "LED-B3", "LED-RGB1", "FL2", "FL11", "HP1")


def scores(runs: list[ck.Runner], cube: np.ndarray, camera: ck.Camera) -> list[float]:
    truth, operator = torch.from_numpy(np.ascontiguousarray(cube, np.float32)), camera.operator()
    y = operator(truth[None])
    y = camera.noise(y, torch.Generator().manual_seed(0)) if camera.noise else y
    return [psnr(run(y, operator)[0], truth) for run in runs]


@app.command()
def lamps(methods: list[str], data: Data, mask: flags.Mask = None, binning: flags.Bin = 1) -> None:
    """Mean PSNR with each scene multiplied by an illuminant, which is scaled to a peak of 1."""
    runs, camera = [ck.Runner(ck.load(method)) for method in methods], ck.Camera(ck.read(mask))
    cubes = [scene.load(camera.wavelengths, binning) for scene in find_scenes(data)]
    print("lamp", *methods, sep=", ")
    for name in LAMPS:
        illuminant = colour.SDS_ILLUMINANTS[name]
        lamp = np.interp(camera.wavelengths, illuminant.wavelengths, illuminant.values)
        means = np.mean(
            [scores(runs, cube * (lamp / lamp.max())[:, None, None], camera) for cube in cubes], 0
        )
        print(name, *(f"{mean:.2f}" for mean in means), sep=", ", flush=True)


def random_lamp(rng: np.random.Generator, wavelengths: np.ndarray) -> np.ndarray:
    """Flat, or a floor under one to four peaks that range from lines to broad humps."""
    count = rng.integers(5)
    centres, widths = rng.uniform(wavelengths[0], wavelengths[-1], count), 3 * 20 ** rng.random(count)
    peaks = rng.uniform(0.3, 1, count) * np.exp(-0.5 * ((wavelengths[:, None] - centres) / widths) ** 2)
    lamp = peaks.sum(1) + 10 ** rng.uniform(-2, -0.5)
    return lamp / lamp.max()


@app.command()
def sweep(methods: list[str], data: Data, count: int = 100, seed: flags.Seed = 0) -> None:
    """Random cameras, lamps and crops. It lists the cases in which the first method is not the best."""
    logging.disable()
    runs, rng = [ck.Runner(ck.load(method)) for method in methods], np.random.default_rng(seed)
    cubes, table = [scene.load(CAVE_WAVELENGTHS, 2) for scene in find_scenes(data)], []
    for _ in range(count):
        bands, step = int(rng.choice([4, 8, 11, 16, 28, 28, 40, 64])), rng.choice([0.5, 1, 1.5, 2, 2, 3, 4])
        wavelengths = np.linspace(rng.uniform(400, 480), rng.uniform(620, 700), bands)
        height, width = np.round(16 * 10 ** rng.random(2)).astype(int)
        top, left = rng.integers(64, 193, 2) - np.minimum((height // 2, width // 2), 64)
        crop = cubes[rng.integers(len(cubes))][:, top : top + height, left : left + width]
        cube = np.tensordot(resampling_matrix(CAVE_WAVELENGTHS, wavelengths), crop, 1)
        mask = ck.generate_mask(*cube.shape[1:], rng, feature=rng.uniform(1, 3), blur=rng.uniform(0, 0.7))
        noise = ck.Noise("shot", rng.uniform(9, 13)) if rng.random() < 0.5 else None
        camera = ck.Camera(mask, wavelengths, float(step), noise=noise)
        table.append(scores(runs, cube * random_lamp(rng, wavelengths)[:, None, None], camera))
        if max(table[-1]) > table[-1][0]:
            print(f"{cube.shape}, step {step}, noise {noise}:", *(f"{score:.2f}" for score in table[-1]))
    print("mean:", *(f"{mean:.2f}" for mean in np.mean(table, 0)))
    print("cases in which each beats the first:", *(np.array(table) > np.array(table)[:, :1]).sum(0))


if __name__ == "__main__":
    app()
