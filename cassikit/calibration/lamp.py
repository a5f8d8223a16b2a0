"""How a frame's light is spread along the dispersion, pixel by pixel.

The frame of an even scene is a sum of copies of the mask, one at each shift, and least squares finds how
bright each is. That resolves a lamp's lines more finely than the bands do. For any other scene it gives the
mean spectrum. Differences between rows keep the mask's pattern, and lose most of the scene's shading.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cassikit.calibration.descent import Array
from cassikit.calibration.patches import hats
from cassikit.camera.alignment import MAX_BLUR
from cassikit.camera.capture import Capture
from cassikit.camera.model import Camera
from cassikit.camera.straight import Straightening
from cassikit.operators.directions import turn
from cassikit.operators.single import SingleDisperser

#: Light is looked for this many pixels beyond the first and the last band.
BEYOND = 6
# About this many pixels are fitted, and as many are held out, in alternate blocks of rows.
_PIXELS, _BLOCK = 12_000, 6
# So many rows at each edge are left out, since a move brings in what was not recorded.
_EDGE = 5
# The share of each row that is kept in its differences, so that a mask of stripes still shows.
_PLAIN = 0.2
# The second differences that are expected of the lamp, as a share of its mean.
_BEND = 0.25
# The knots of a smooth spectrum.
_KNOTS = 10
# Bands are moved to their light if it lies this many pixels off, as a root mean square.
_OFF_CENTRE = 0.15
# Whole pixels make a line seem wider than it is, by about this variance.
_WIDENED = 0.1
# No band's response is taken for less than this share of the greatest, since cubes are divided by it.
_LEAST_RESPONSE = 1e-3


class Lamp(NamedTuple):
    """The light at each of some shifts, for a mask's value of 1."""

    shifts: Array
    power: Array

    def shares(self, band_shifts: Array) -> Array:
        """`(bands, shifts)`: the light that each band stands for, if the spectrum is linear between them."""
        units = np.eye(len(band_shifts))
        return np.array([np.interp(self.shifts, band_shifts, unit) for unit in units]) * self.power

    def within(self, first: float, last: float) -> Lamp:
        """Without the light that lies outside these shifts."""
        return Lamp(self.shifts, self.power * ((first <= self.shifts) & (self.shifts <= last)))

    def ends(self) -> tuple[float, float]:
        """The shifts at which the light starts and stops, if it is taken to do so sharply."""
        edges = []
        for shifts, power in ((self.shifts, self.power), (self.shifts[::-1], self.power[::-1])):
            inner = min(int(np.argmax(power > 0.05 * power.mean())) + 3, len(power) - 2)
            level = max(power[inner : inner + 2].mean(), 1e-30)
            lit = power[:inner].sum() / level + 0.5
            edges.append(float(shifts[inner] - lit * (shifts[inner] - shifts[inner - 1])))
        return edges[0], edges[1]


@dataclass(frozen=True)
class Rows:
    """Some rows of a frame, as `target ≈ power @ design`. The design's last row stands for a black level."""

    shifts: Array
    design: Tensor
    target: Tensor

    @classmethod
    def of(cls, capture: Capture, camera: Camera, held_out: bool = False) -> Rows:
        """The rows that are fitted, or those that are held out."""
        straight = replace(Straightening.of([camera]), slope=camera.alignment.upright(camera.direction).slope)
        camera, capture = straight.camera(smeared(camera, 0.0)), straight.capture(capture)
        masks, frame, valid = (
            turn(images, camera.direction)
            for images in (camera.aligned_masks[0], capture.frame, capture.weights)
        )
        rows = _chosen(len(frame) - 2 * straight.spare, frame.shape[1], held_out) + straight.spare

        def differences(images: Tensor) -> Tensor:
            return images[..., rows + 1, :] - images[..., rows - 1, :] + _PLAIN * images[..., rows, :]

        shifts = fine_shifts(camera)
        copies = spread(differences(masks), shifts, np.array(camera.nominal_shifts), frame.shape[1])
        counted = valid[rows - 1] * valid[rows] * valid[rows + 1]
        design = torch.cat([copies, torch.ones_like(copies[:1])]) * counted
        return cls(shifts, design.flatten(1), (differences(frame) * counted).flatten())

    def residual(self) -> Array:
        """What the best lamp leaves unexplained, whatever its shape and sign."""
        gram, pull = self._normal_equations()
        power = np.linalg.solve(gram + (1e-6 * gram.diagonal().mean() + 1e-30) * np.eye(len(gram)), pull)
        left = self.target - torch.from_numpy(power).float() @ self.design[:-1]
        counted = self.design[-1]
        return (left - counted * left.sum() / counted.sum().clamp_min(1)).double().numpy()

    def lamp(self) -> Lamp:
        """The lamp that explains them best. It is smooth where the mask cannot tell."""
        from scipy.optimize import nnls

        gram, pull = self._normal_equations()
        mean = pull.sum() / max(gram.sum(), 1e-30)
        if mean <= 0:
            return Lamp(self.shifts, np.zeros_like(pull))
        bends = np.diff(np.eye(len(gram)), 2, axis=0)
        gram = gram + bends.T @ bends * self.residual().var() / (_BEND * mean) ** 2
        factor = np.linalg.cholesky(gram + 1e-7 * gram.diagonal().mean() * np.eye(len(gram)))
        return Lamp(self.shifts, nnls(factor.T, np.linalg.solve(factor, pull), maxiter=30 * len(gram))[0])

    def _normal_equations(self) -> tuple[Array, Array]:
        """With the black level solved for."""
        design = self.design.double()
        gram, pull = (design @ design.T).numpy(), (design @ self.target.double()).numpy()
        mean = gram[:-1, -1] / max(gram[-1, -1], 1)
        return gram[:-1, :-1] - np.outer(mean, gram[-1, :-1]), pull[:-1] - mean * pull[-1]


def lit_by(camera: Camera, lamp: Lamp) -> Camera:
    """The camera with each band as bright as its share of the lamp, centred on it, and as wide."""
    from_bands = np.array(camera.nominal_shifts)
    shares = lamp.within(-camera.lag, from_bands.max() + camera.lag).shares(from_bands)
    response = np.maximum(shares.sum(1), _LEAST_RESPONSE * shares.sum(1).max() + 1e-30)
    distances = lamp.shifts - from_bands[:, None]
    centroids = (shares * distances).sum(1) / response
    # Moved bands are solved more slowly, and only a lamp with lines needs them.
    has_lines = np.average(centroids**2, weights=response**2) > _OFF_CENTRE**2
    centroids = centroids * has_lines
    variances = (shares * ((distances - centroids[:, None]) ** 2 + _split(lamp.shifts))).sum(1) / response
    variance = np.average(variances - _split(from_bands + centroids), weights=response**2)
    smear = min(math.sqrt(max(variance - _WIDENED * has_lines, 0)), MAX_BLUR)
    return replace(
        smeared(camera, round(smear, 3)),
        response=tuple(response),
        centroids=tuple(centroids.round(3)) if has_lines else None,
    )


def roughness(response: Array) -> float:
    """The share of a spectrum, as a root mean square, that no smooth one can follow."""
    smooth = hats(torch.linspace(0, _KNOTS - 1, len(response)), _KNOTS).double().numpy().T
    left = response - smooth @ np.linalg.lstsq(smooth, response)[0]
    return float(np.linalg.norm(left) / np.linalg.norm(response))


def fine_shifts(camera: Camera) -> Array:
    """Each band's shift, and others about a pixel apart between and beyond them."""
    shifts, parts = np.array(camera.nominal_shifts), camera.lag
    between = np.interp(np.arange((len(shifts) - 1) * parts + 1) / parts, np.arange(len(shifts)), shifts)
    beyond = np.arange(1, BEYOND + 1)
    return np.concatenate([shifts[0] - beyond[::-1], between, shifts[-1] + beyond])


def spread(masks: Tensor, shifts: Array, band_shifts: Array, length: int) -> Tensor:
    """`(shifts, H, length)`: upright `(1 or B, H, W)` masks at each shift, each by its nearest band."""
    if len(masks) > 1:
        masks = masks[np.abs(shifts[:, None] - band_shifts).argmin(1)]
    copies = SingleDisperser(masks, len(shifts), shifts=(shifts + BEYOND).tolist()).frame_masks()[0]
    return F.pad(copies, (-BEYOND, length + BEYOND - copies.shape[2]))


def smeared(camera: Camera, sigma: float) -> Camera:
    """The camera with this blur along the dispersion."""
    blur = list(camera.alignment.blur)
    blur[camera.axis] = sigma
    return replace(camera, alignment=camera.alignment.model_copy(update={"blur": tuple(blur)}))


def _split(shifts: Array) -> Array:
    """The variance that a shift adds by splitting a pixel between two."""
    return shifts % 1 * (1 - shifts % 1)


def _chosen(height: int, width: int, held_out: bool) -> Tensor:
    """Rows whose neighbours lie in their own block, so that no pixel is both fitted and held out."""
    rows = torch.arange(height - 1)
    inner = (rows % _BLOCK > 0) & (rows % _BLOCK < _BLOCK - 1)
    edge = min(_EDGE, height // 10)
    rows = rows[inner & (rows >= edge) & (rows < height - edge) & (rows // _BLOCK % 2 == held_out)]
    count = min(len(rows), max(_PIXELS // width, 8))
    return rows[torch.linspace(0, len(rows) - 1, count).round().long()]
