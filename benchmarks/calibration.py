"""Measure self-calibration, and how well the held-out score ranks cameras.

python benchmarks/calibration.py mismatch --data "$CAVE/test" --mask "$CAVE/mask.mat" --bin 2
python benchmarks/calibration.py ranking --data "$CAVE/test" --mask "$CAVE/mask.mat" --bin 2 default
"""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
import typer
from scipy.stats import spearmanr
from torch import Tensor

import cassikit as ck
from cassikit.camera.options import CameraOptions
from cassikit.cli import flags
from cassikit.data.folder import find_scenes
from cassikit.metrics import psnr

app = typer.Typer(add_completion=False)
#: The largest errors: of the mask down and right in pixels, of its angle in degrees, and of the step.
WORST = np.array([1.5, 1.5, 0.3, 0.02])


def spoilt(camera: ck.Camera, shares: np.ndarray) -> ck.Camera:
    down, right, rotation, stretch = (shares * WORST).tolist()
    alignment = ck.Alignment(shift=(down, right), rotation=rotation)
    return replace(camera, alignment=alignment, step=camera.step * (1 + stretch))


def scenes(data: Path, camera: ck.Camera, binning: int) -> Iterator[Tensor]:
    for scene in find_scenes(data):
        yield torch.from_numpy(scene.load(camera.wavelengths, binning))


@app.command()
def mismatch(
    data: Path = typer.Option(),  # noqa: B008
    mask: flags.Mask = None,
    binning: flags.Bin = 1,
    method: str = "default",
    noise: flags.Noise = None,
) -> None:
    """PSNR with the true camera, with `--calibrate`, with no flag, and with `--no-calibrate`."""
    camera, model, rng = CameraOptions(mask).make(), ck.load(method), np.random.default_rng(0)
    draws = {
        "right": lambda: np.zeros(4),
        "random errors": lambda: rng.uniform(-1, 1, 4),
        "largest errors": lambda: rng.choice([-1, 1], 4),
    }
    cubes = list(scenes(data, camera, binning))
    print("camera, known dB, --calibrate, no flag, --no-calibrate, worst loss with --calibrate, its seconds")
    for name, draw in draws.items():
        rows = []
        for cube in cubes:
            true = spoilt(camera, draw())
            frame = ck.simulate(cube.permute(1, 2, 0), camera=true, noise=noise)
            scores, seconds = [], []
            for given, calibrate in ((true, False), (camera, True), (camera, None), (camera, False)):
                start = time.perf_counter()
                estimate = ck.reconstruct(frame, camera=given, method=model, calibrate=calibrate)
                seconds.append(time.perf_counter() - start)
                scores.append(psnr(torch.from_numpy(estimate).permute(2, 0, 1), cube))
            rows.append([*scores, scores[0] - scores[1], seconds[1]])
        figures = [*np.mean(rows, 0)[:4], *np.max(rows, 0)[4:]]
        print(name, *(f"{figure:.2f}" for figure in figures), sep=", ", flush=True)


@app.command()
def ranking(
    method: str,
    data: Path = typer.Option(),  # noqa: B008
    mask: flags.Mask = None,
    binning: flags.Bin = 1,
    noise: flags.Noise = None,
) -> None:
    """Spearman's correlation of the held-out score with PSNR, within each scene."""
    camera = CameraOptions(mask).make()
    run = partial(ck.Runner(ck.load(method)), unknown_units=True)
    cameras = [spoilt(camera, np.full(4, share)) for share in (0, 0.05, 0.1, 0.2, 0.4)]
    operators = [given.operator(camera.frame_shape) for given in cameras]
    table = []
    for cube in scenes(data, camera, binning):
        y = torch.from_numpy(ck.simulate(cube.permute(1, 2, 0), camera=camera, noise=noise))[None]
        table.append([(psnr(run(y, op)[0], cube), ck.held_out_score(run, y, op)) for op in operators])
    results = np.array(table)
    correlations = [spearmanr(scene).statistic for scene in results]
    picked = (results[..., 0].argmax(1) == results[..., 1].argmax(1)).sum()
    print(f"correlation {np.mean(correlations):.2f}, best picked in {picked} of {len(results)}")


if __name__ == "__main__":
    app()
