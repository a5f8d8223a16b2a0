"""Measure what spoilt frames and unusual cameras cost `reconstruct`, with no flag that helps.

python benchmarks/spoilt.py --data "$CAVE/test" --mask "$CAVE/mask.mat" --bin 2
"""

import logging
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer

import cassikit as ck
from cassikit.cli import flags
from cassikit.data.folder import find_scenes
from cassikit.metrics import psnr


def cubes(scene: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray]]:
    """Each case's name, and its reconstruction of an `(H, W, B)` scene."""
    frame, counts = ck.simulate(scene, mask), np.round(3000 * mask)
    yield "a clean frame", ck.reconstruct(frame, mask)
    for share in (0.01, 0.05, 0.1):
        yield f"a black level of {share:.0%}", ck.reconstruct(frame + share * frame.max(), mask)
    noisy = ck.simulate(scene, mask, noise="shot:11")
    yield "shot:11", ck.reconstruct(noisy, mask)
    yield "shot:11 and a black level of 5%", ck.reconstruct(noisy + 0.05 * frame.max(), mask)
    hot = frame.copy()
    hot.flat[rng.choice(hot.size, 8, replace=False)] = rng.uniform(3, 30, 8) * frame.max()
    yield "eight hot pixels", ck.reconstruct(hot, mask)
    for share in (0.02, 0.1):
        yield f"a mask with an offset of {share:.0%}", ck.reconstruct(frame, counts + 3000 * share)
    counts.flat[rng.choice(counts.size)] = 60_000
    yield "a mask with a hot pixel", ck.reconstruct(frame, counts)

    shots = np.stack([mask, mask[::-1, ::-1], mask.T, mask.T[::-1, ::-1]])[:, None]
    cameras = {
        "a mask of ±1": ck.Camera(np.sign(rng.random(mask.shape) - 0.5)),
        "a response": ck.Camera(mask, response=np.exp(-0.5 * ((np.arange(28) - 14) / 9) ** 2)),
        "two shots": ck.Camera(shots[:2], kind="multi-shot"),
        "four shots": ck.Camera(shots, kind="multi-shot"),
    }
    for name, camera in cameras.items():
        yield name, ck.reconstruct(ck.simulate(scene, camera=camera), camera=camera)
    alone = [ck.reconstruct(ck.simulate(scene, shot), shot) for (shot,) in shots]
    yield "the mean of the four shots' own cubes", np.mean(alone, 0)


def main(data: Annotated[Path, typer.Option()], mask: flags.Mask = None, binning: flags.Bin = 1) -> None:
    logging.disable()
    scores = defaultdict(list)
    for seed, scene in enumerate(find_scenes(data)):
        truth = scene.load(ck.Camera.wavelengths, binning)
        for name, cube in cubes(truth.transpose(1, 2, 0), ck.read(mask), np.random.default_rng(seed)):
            scores[name].append(psnr(torch.from_numpy(cube).permute(2, 0, 1), torch.from_numpy(truth)))
    print("case, mean PSNR, worst loss against the clean frame")
    for name, values in scores.items():
        print(f"{name}, {np.mean(values):.2f}, {np.subtract(scores['a clean frame'], values).max():.2f}")


if __name__ == "__main__":
    typer.run(main)
