"""Time what a user waits for, each beside what it is measured against, in turns.

    python benchmarks/waits.py --capture "$CAPTURES/scene4.mat" --mask "$CAPTURES/mask.mat"

Each time is the median of the turns. Commands are whole processes.
"""

import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer

import cassikit as ck

Job = Callable[[], object]
#: The frames of the longer series. The shorter has half as many, and both are past those that are pooled.
FRAMES = 20


def medians(turns: int, *jobs: Job) -> list[float]:
    """Each job's seconds, after one run to warm it."""
    times = [[] for _ in jobs]
    for _ in range(1 + turns):
        for job, found in zip(jobs, times, strict=True):
            start = time.perf_counter()
            job()
            found.append(time.perf_counter() - start)
    return [statistics.median(found[1:]) for found in times]


def report(work: str, seconds: float, against: str, base: float) -> None:
    print(f"| {work} | {seconds:.2f} | {against} | {base:.2f} | {seconds / base:.2f} |", flush=True)


def python(*arguments: object, **environment: str) -> None:
    command = [sys.executable, *map(str, arguments)]
    subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)


def network(camera: ck.Camera, frame: np.ndarray) -> Job:
    runner, operator = ck.Runner(ck.load("default")), camera.operator(frame.shape)
    return lambda: runner(torch.from_numpy(frame)[None], operator)


def frames_of(camera: ck.Camera, count: int = 1) -> np.ndarray:
    """Noisy frames of a scene that drifts."""
    scene = ck.generate_scene(*camera.size, camera.wavelengths, seed=11).transpose(1, 2, 0)
    return np.stack(
        [ck.simulate(np.roll(scene, 3 * n, 1), camera=camera, noise="shot:11", seed=n) for n in range(count)]
    )


def library(turns: int, folder: Path) -> None:
    mask = ck.generate_mask(256, 256, seed=11)
    ideal = ck.Camera(mask)
    sharp = ck.Camera(mask, response=tuple(np.linspace(0.4, 1, 28)), alignment=ck.Alignment(tilt=0.4))
    imaged = replace(sharp, alignment=ck.Alignment(tilt=0.4, cubic=True))
    frames = frames_of(ideal, FRAMES)
    np.save(folder / "long.npy", frames)
    np.save(folder / "short.npy", frames[: FRAMES // 2])
    trusting = (
        partial(ck.reconstruct, frames_of(camera)[0], camera=camera, calibrate=False)
        for camera in (ideal, imaged, sharp)
    )
    level, straightened, tilted = medians(3 * turns, *trusting)
    report("A camera with a tilt and a response, from lasers", straightened, "An ideal one", level)
    report("The same, with a mask from a file", tilted, "An ideal one", level)
    alone, typed = medians(3 * turns, network(ideal, frames[0]), lambda: ck.reconstruct(frames[0], mask))
    report("`ck.reconstruct` at 256²", typed, "Its network", alone)

    def series(name: str) -> Job:
        return lambda: ck.reconstruct(folder / f"{name}.npy", mask, out=folder / "cubes.h5", force=True)

    alone, long, short = medians(turns, network(ideal, frames[0]), series("long"), series("short"))
    report("Each further frame of a series", (long - short) / (FRAMES // 2), "Its network", alone)


def commands(turns: int, folder: Path, capture: Path, mask: Path) -> None:
    def command(**environment: str) -> None:
        flags = ["--mask", mask, "--out", folder / "cube.npy", "--force"]
        python("-m", "cassikit", "reconstruct", capture, *flags, **environment)

    (result,) = ck.reconstruct(capture, mask, stream=True)
    alone, start, warm, cold = medians(
        turns,
        network(result.camera, ck.read(capture).astype(np.float32)),
        lambda: python("-c", "import os, torch; os._exit(0)"),
        command,
        lambda: command(NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=folder)),
    )
    report("`reconstruct` of a real capture, less `import torch`", warm - start, "Its network", alone)
    report("The whole command with no kernels cached", cold, "With them cached", warm)


def main(
    capture: Annotated[Path | None, typer.Option(help="A real frame, for the commands.")] = None,
    mask: Annotated[Path | None, typer.Option(help="Its mask.")] = None,
    turns: int = 3,
) -> None:
    logging.disable()
    ck.keep_freed_memory()
    print("| Work | Seconds | Against | Seconds | Ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        library(turns, Path(folder))
        if capture and mask:
            commands(turns, Path(folder), capture, mask)


if __name__ == "__main__":
    typer.run(main)
