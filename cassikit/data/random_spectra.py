"""Random but plausible spectra: lamps, the pigments of a colour picture, and a side camera's curves."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from cassikit.data.spectra import GRID, reflectances

#: White, cyan, magenta, yellow, red, green and blue, each as its red, green and blue.
CORNERS = np.array([[1, 1, 1], [0, 1, 1], [1, 0, 1], [1, 1, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]])
#: A corner takes one of the measured reflectances that are nearest to it in colour, from this many.
NEAREST = 14

Curves = NDArray[np.floating]


def random_lamp(rng: np.random.Generator, bands: int) -> Curves:
    """A floor under broad humps, an LED's peaks or a discharge's lines, with a mean of 1."""
    position, lamp = np.linspace(0, 1, bands), np.full(bands, 10 ** rng.uniform(-2.3, -0.7))
    humps, peaks, lines = [(1, 1, 0), (2, 1, 0), (0, 3, 0), (1, 0, 3), (0, 1, 5), (1, 2, 2)][rng.integers(6)]
    for count, widths in ((humps, (0.12, 0.4)), (peaks, (0.03, 0.1)), (lines, (0.008, 0.025))):
        for _ in range(count):
            width = max(rng.uniform(*widths), 0.3 / bands)
            height = rng.uniform(0.25, 1) * (2 if width < 0.03 else 1)
            lamp += height * _bell(position, rng.random(), width)
    return lamp / lamp.mean()


def random_pigments(rng: np.random.Generator) -> Curves:
    """A reflectance on `GRID` for each of `CORNERS`, as columns. Some are far from its own colour."""
    library, ranks = reflectances(), _nearest()
    spectra = library[ranks[np.arange(len(CORNERS)), rng.integers(NEAREST, size=len(CORNERS))]]
    if rng.random() < 0.35:
        spectra = library[rng.integers(len(library), size=len(CORNERS))]
    visible = (GRID >= 420) & (GRID <= 680)
    levelled = (spectra / spectra[:, visible].max(1, keepdims=True)).clip(0, 1.2)
    coated = levelled ** rng.uniform(1, 2.5, (len(CORNERS), 1))  # A thicker coat.
    for corner in np.flatnonzero(rng.random(len(CORNERS)) < 0.12):  # A dye or a filter, with a steep edge.
        edge = (GRID - rng.uniform(470, 630)) / rng.uniform(4, 15) * rng.choice([-1, 1])
        coated[corner] *= 0.51 + 0.49 * np.tanh(edge)
    return coated.T


def random_side_curves(rng: np.random.Generator, bands: int, channels: int) -> Curves:
    """`(channels, bands)` curves with a peak of 1: one broad one, or several side by side."""
    position = np.linspace(0, 1, bands)
    if channels == 1:
        return _bell(position, rng.uniform(0.3, 0.7), 0.25 * 20 ** rng.random())[None]
    centres = np.linspace(0.1, 0.8, channels) + rng.normal(0, 0.06, channels)
    curves = np.stack([_bell(position, centre, rng.uniform(0.1, 0.22)) for centre in centres])
    return (curves + rng.uniform(0, 0.06)) / curves.max()


def _bell(position: Curves, centre: float, width: float) -> Curves:
    return np.exp(-0.5 * ((position - centre) / width) ** 2)


@cache
def _nearest() -> NDArray[np.intp]:
    """For each corner, the library's reflectances from the nearest in colour to the furthest."""
    colours = reflectances() @ np.stack([_bell(GRID, centre, 25) for centre in (620, 540, 455)], 1)
    return np.argsort(-CORNERS @ (colours / np.linalg.norm(colours, axis=1, keepdims=True)).T, 1)
