"""Measure methods on many cameras, under lamps that they are not told of.

python benchmarks/cases.py table --data "$CAVE/val" --mask "$CAVE/mask.mat" --lamps random default
python benchmarks/cases.py table --data "$CAVE/test" --mask "$CAVE/mask.mat" default gap-tv
python benchmarks/cases.py sweep --data "$CAVE/test" default gap-tv
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import colour
import numpy as np
import torch
import typer
from scipy.stats import spearmanr

import cassikit as ck
from cassikit.cli import flags
from cassikit.data.folder import CAVE_WAVELENGTHS, find_scenes
from cassikit.data.spectra import resampling_matrix
from cassikit.metrics import psnr
from cassikit_cameras.dual import DualDisperser

app = typer.Typer(add_completion=False)
Data = Annotated[Path, typer.Option()]
#: The CIE's illuminants are for reporting. Settings are chosen under random lamps.
LAMPS = ("LED-B3", "LED-RGB1", "FL11", "HP1")
#: The centre and width of an RGB camera's curves, in nm.
RGB = ((610, 30), (540, 35), (465, 28))


@dataclass(frozen=True)
class Case:
    cubes: list[torch.Tensor]
    operator: ck.Operator
    noise: ck.Noise | None = None
    effort: str = "normal"

    def scores(self, method: ck.Method) -> np.ndarray:
        """The mean PSNR, the share of values within 2σ, and how pixels' σ and errors agree in rank."""
        run, rows = ck.Runner(method, effort=self.effort), []
        for cube in self.cubes:
            y = self.operator(cube[None])
            y = self.noise(y, torch.Generator().manual_seed(0)) if self.noise else y
            if not method.network.gives_sigma:
                rows.append([psnr(run(y, self.operator)[0], cube)])
                continue
            estimate, sigma = run(y, self.operator, with_sigma=True)[:, 0]
            error = (estimate - cube).abs()
            ranks = spearmanr(sigma.square().mean(0).ravel(), error.square().mean(0).ravel())
            rows.append([psnr(estimate, cube), (error < 2 * sigma).float().mean(), ranks.statistic])
        return np.mean(rows, 0)


def cases(cubes: list[torch.Tensor], mask: np.ndarray, lamps: str) -> Iterator[tuple[str, Case]]:
    plain = Case(cubes, ck.SingleDisperser(mask))
    single, nm = plain.operator, np.array(plain.operator.wavelengths)
    yield "benchmark", plain
    for effort in ("best", "fast"):
        yield f"effort {effort}", replace(plain, effort=effort)
    yield "shot:11", replace(plain, noise=ck.Noise("shot", 11))
    for number, name in enumerate(LAMPS, 1):
        lamp = np.interp(nm, colour.SDS_ILLUMINANTS[name].wavelengths, colour.SDS_ILLUMINANTS[name].values)
        if lamps == "random":
            name, lamp = f"random {number}", random_lamp(np.random.default_rng(number + 1), nm)
        gains = torch.tensor(lamp / lamp.max(), dtype=torch.float32)[:, None, None]
        yield f"lamp {name}", replace(plain, cubes=[cube * gains for cube in cubes])
    curves = [np.exp(-0.5 * ((nm - centre) / width) ** 2) for centre, width in RGB]
    for name, gains in (("RGB", curves), ("grey", [np.ones(len(nm))])):
        channels = (ck.Operator(np.ones_like(mask), gain=gain) for gain in gains)
        yield f"{name} side", Case(cubes, ck.Stack(single, *channels))
    shots = [ck.SingleDisperser(turned) for turned in (mask, np.rot90(mask, 2), mask.T, np.rot90(mask, 2).T)]
    for count in (2, 4):
        yield f"{count} shots", Case(cubes, ck.Stack(*shots[:count]))
    yield "dual", Case(cubes, DualDisperser(np.pad(mask, ((0, 0), (0, 54)), "wrap")))


@app.command()
def table(
    methods: list[str],
    data: Data,
    mask: flags.Mask = None,
    lamps: Annotated[str, typer.Option(metavar="cie|random")] = "cie",
    infrared: Annotated[Path | None, typer.Option(help="A further cube, from 430 to 860 nm.")] = None,
    only: Annotated[list[str] | None, typer.Option(help="Run the cases that start so.")] = None,
) -> None:
    """Each method's PSNR on scenes binned 2×2 and, where it gives σ, how honest that is."""
    logging.disable()
    loaded, pattern = [ck.load(method) for method in methods], ck.read(mask)
    cubes = [torch.from_numpy(scene.load(ck.Camera.wavelengths, 2)) for scene in find_scenes(data)]
    named = dict(cases(cubes, pattern, lamps))
    if infrared:
        counts = ck.read(infrared).transpose(2, 0, 1)
        cube = torch.from_numpy(counts / np.percentile(counts, 99.9)).float().clamp_max(1)
        nm, part = np.linspace(430, 860, len(cube)), pattern[: cube.shape[1], : cube.shape[2]]
        named["infrared"] = Case([cube], ck.SingleDisperser(part, len(cube), 1, wavelengths=nm))
    print("case", *methods, sep=", ")
    for name, case in named.items():
        if not only or name.startswith(tuple(only)):
            scores = (" ".join(f"{value:.2f}" for value in case.scores(method)) for method in loaded)
            print(name, *scores, sep=", ", flush=True)


def random_lamp(rng: np.random.Generator, wavelengths: np.ndarray) -> np.ndarray:
    """Flat, or a floor under one to four peaks that range from lines to broad humps."""
    count = rng.integers(5)
    centres, widths = rng.uniform(wavelengths[0], wavelengths[-1], count), 3 * 20 ** rng.random(count)
    peaks = rng.uniform(0.3, 1, count) * np.exp(-0.5 * ((wavelengths[:, None] - centres) / widths) ** 2)
    lamp = peaks.sum(1) + 10 ** rng.uniform(-2, -0.5)
    return lamp / lamp.max()


@app.command()
def sweep(methods: list[str], data: Data, count: int = 100, seed: flags.Seed = 0) -> None:
    """Random cameras, lamps and crops. It lists the cases in which the first method is not the best.

    As in `reconstruct`, the last method stands in for the first on a camera that it was not trained for.
    """
    logging.disable()
    loaded, rng = [ck.load(method) for method in methods], np.random.default_rng(seed)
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
        lit = torch.from_numpy(cube * random_lamp(rng, wavelengths)[:, None, None]).float()
        case = Case([lit], ck.Camera(mask, wavelengths, float(step)).operator(), noise)
        table.append([case.scores(method)[0] for method in loaded])
        if loaded[0].untrained_for(case.operator):
            table[-1][0] = table[-1][-1]
            print(f"{cube.shape}, step {step}: left to {methods[-1]}")
        if max(table[-1]) > table[-1][0]:
            print(f"{cube.shape}, step {step}, noise {noise}:", *(f"{score:.2f}" for score in table[-1]))
    print("mean:", *(f"{mean:.2f}" for mean in np.mean(table, 0)))
    print("cases in which each beats the first:", *(np.array(table) > np.array(table)[:, :1]).sum(0))


if __name__ == "__main__":
    app()
