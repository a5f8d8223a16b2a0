"""Fitting a side camera to a coded frame: its place, exposure, black level and curves.

The coded frame tells the matrix T that best turns the image's channels into spectra, and the place at which
it does so. The camera's curves C must give the channels back, `C T = I`, which fixes their exposure and
corrects their shape.
"""

import logging
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy
import torch
import torch.nn.functional as F
from torch import Tensor

from cassikit.calibration.descent import Array
from cassikit.calibration.mixing import Mixing
from cassikit.calibration.patches import hats
from cassikit.calibration.shading import shading
from cassikit.camera.model import Camera
from cassikit.camera.registration import Placement, centred
from cassikit.camera.side import SideImage
from cassikit.camera.straight import Straightening
from cassikit.errors import CassiError
from cassikit.operators.base import Operator

logger = logging.getLogger(__name__)

# A first match with this correlation ends the search.
_SURE = 0.6
# The image must leave no more than this share of what an even scene leaves unexplained in the frame.
_MOST_LEFT = 0.9
# If it leaves less than this, the frame places it better than the first estimate does.
_WELL_EXPLAINED = 0.7
_LEAST_SEEN = 0.3
# The image is moved at most this many times, and no further once a move is as small as the probe, in pixels.
_ROUNDS, _PROBE = 5, 0.02
# The whitening of the frame: strong to check the image against the mask's pattern, and slight to fit it.
_TO_CHECK, _TO_FIT = 0.8, 0.25
# As shares: how exactly `C T = I` should hold, and how far a given and an estimated curve may be bent for it.
_EXACT, _GIVEN, _ESTIMATED = 0.003, 0.01, 0.05
# An estimated curve has this many knots, whose second differences are penalised by this weight.
_KNOTS, _SMOOTH = 12, 0.03
# A black level under this share of the image's mean cannot be told from the scene's colours.
_LEAST_BLACK = 0.04
# One over this share needs no more evidence.
_PLAIN_BLACK = 0.12
# A smaller black level, or a shading, must take this share off the squared residual.
_LEAST_GAIN = 0.25


class Channel(NamedTuple):
    """One channel on the scene's grid, as a `(1, H, W)` frame, with its camera."""

    frame: Tensor
    operator: Operator


@dataclass(frozen=True)
class _Sampler:
    """An image's channels as splines, and the scene's pixels as `(2, H, W)` distances from its centre."""

    splines: Array
    grid: Array

    @classmethod
    def of(cls, values: Array, scale: float, grid: Array) -> _Sampler:
        if scale > 1.2:  # The finer image is averaged over each of the scene's pixels.
            values = scipy.ndimage.gaussian_filter(values, math.sqrt((scale**2 - 1) / 12), axes=(1, 2))
        return cls(np.array([scipy.ndimage.spline_filter(plane, mode="nearest") for plane in values]), grid)

    def __call__(self, placement: Placement) -> Tensor:
        points = placement.at(*self.grid)
        planes = [
            scipy.ndimage.map_coordinates(plane, points, mode="nearest", prefilter=False)
            for plane in self.splines
        ]
        return torch.tensor(np.array(planes), dtype=torch.float32)


def side_channels(
    side: SideImage, frame: Tensor, operator: Operator, cube: Tensor, camera: Camera, straight: Straightening
) -> list[Channel]:
    """The side image's channels, ready to be stacked with a coded frame.

    `frame`, `operator` and a first `(B, H, W)` estimate `cube` are straightened, and `camera` is not.
    """
    light, shape = np.ones(camera.bands), camera.mask.shape[-2:]
    if camera.response and camera.reflectance:
        light = np.array(camera.response) / max(camera.response)
    lit_at = np.interp(camera.band_shifts, camera.nominal_shifts, camera.wavelengths)
    given = None if side.curves is None else side.curves.at(lit_at).clip(0) * light
    placement = _roughly_placed(side, straight.back(cube).numpy(), camera.margin, light, given)
    grid = straight(torch.from_numpy(Placement(0, 0).points(shape)).float(), lobes=1)
    seen = _seen(side, placement, grid.numpy()).amin(0)
    checking, mixing = (Mixing(frame, operator, seen, camera.lag, share) for share in (_TO_CHECK, _TO_FIT))
    sampler = _linear(side, placement, mixing, mixing.cut(grid).numpy())
    rows = sampler(placement)
    left = checking.unexplained(_with_ones(rows)) / max(
        checking.unexplained(torch.ones_like(rows[:1])), 1e-300
    )
    if seen.mean() < _LEAST_SEEN or not left < _MOST_LEFT:
        raise CassiError(
            f"{side.name} does not show the frame's scene. It must be the same way up to within 5°, not "
            "mirrored, and at most 2.5 times as wide as the scene."
        )
    if left < _WELL_EXPLAINED:
        placement = _registered(sampler, placement, mixing, math.hypot(*shape) / 2)
    images, seen = replace(sampler, grid=grid.numpy())(placement), _seen(side, placement, grid.numpy())
    curves = _regressed(images, cube, seen.amin(0), light) if given is None else given
    doubt = _ESTIMATED if given is None else _GIVEN
    if len(images) > 1:
        images = _unshaded(_without_black(images, mixing, curves, doubt), mixing, frame, operator)
        rows = mixing.cut(images)
        curves = _consistent(curves, mixing.mix(rows), rows, doubt)
    else:  # One channel tells too little of the spectra, so the first estimate sets its exposure.
        curves = curves * float((images * seen).sum()) / (curves @ (cube * seen).sum((1, 2)).numpy())
    if not (np.isfinite(curves).all() and (curves.max(1) > 0).all()):
        raise CassiError(
            f"{side.name} has a channel that does not fit the frame. Check it, and --side-response."
        )

    moved = np.subtract(placement[:2], centred(side.values.shape[1:])[:2])
    logger.info(
        "%s shows the scene %.2f px down and %.2f px right of centre, scaled by %.4f and turned by %.2f°.",
        *(side.name, *moved, placement.scale, placement.angle),
    )
    clear = torch.ones(operator.scene_shape)
    return [
        Channel(
            (image * valid / float(curve.max()))[None],
            Operator(
                clear, camera.bands, gain=curve / curve.max(), wavelengths=camera.wavelengths, valid=valid
            ),
        )
        for image, valid, curve in zip(images, seen, curves, strict=True)
    ]


def _roughly_placed(
    side: SideImage, cube: Array, margin: int, light: Array, curves: Array | None
) -> Placement:
    """Where a first estimate lies in the image. Without curves, each third of the spectrum is tried too."""
    cube = cube[:, margin : cube.shape[1] - margin, margin : cube.shape[2] - margin]
    thirds = np.arange(len(light)) * 3 // len(light) == np.arange(3)[:, None]
    matches = []
    for weights in [light, *(thirds * light)] if curves is None else [curves.sum(0)]:
        matches.append(side.find(np.tensordot(weights, cube, 1)))
        if matches[-1].correlation > _SURE:
            break
    return max(matches, key=lambda match: match.correlation * match.placement.scale).placement


def _seen(side: SideImage, placement: Placement, grid: Array) -> Tensor:
    """1 at the scene's pixels that lie within the image and are not saturated, for each channel."""
    points = placement.at(*grid)
    inside = np.all(
        (points > -0.25) & (points < np.array(side.values.shape[1:])[:, None, None] - 0.75), axis=0
    )
    spoilt = [
        scipy.ndimage.map_coordinates(plane.astype(np.float32), points, order=1) > 0.1
        for plane in side.saturated
    ]
    return torch.from_numpy(inside & ~np.array(spoilt)).float()


def _linear(side: SideImage, placement: Placement, mixing: Mixing, grid: Array) -> _Sampler:
    """The image's values as they are or, if that explains the frame better, with sRGB's curve undone."""
    plain = _Sampler.of(side.values.astype(float), placement.scale, grid)
    if not side.is_8_bit:
        return plain
    encoded = side.values / 255
    values = np.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)
    decoded = _Sampler.of(values, placement.scale, grid)
    before, after = (mixing.unexplained(_with_ones(each(placement))) for each in (plain, decoded))
    if after >= before:
        return plain
    logger.info("%s is encoded as sRGB, which is undone.", side.name)
    return decoded


def _registered(sampler: _Sampler, start: Placement, mixing: Mixing, radius: float) -> Placement:
    # Each unknown moves the scene's corner by about a pixel.
    units = np.array([start.scale, start.scale, start.scale / radius, math.degrees(1 / radius)])

    placement = start
    for _ in range(_ROUNDS):
        channels = sampler(placement)
        probed = (sampler(Placement(*(placement + probe).tolist())) for probe in np.diag(_PROBE * units))
        step = mixing.step(channels, [(image - channels) / _PROBE for image in probed]).clip(-0.5, 0.5)
        placement = Placement(*(placement + units * step).tolist())
        if np.abs(step).max() < _PROBE:
            break
    return placement


def _without_black(images: Tensor, mixing: Mixing, curves: Array, doubt: float) -> Tensor:
    """The images less the value that they have where the frame shows no light."""
    rows = mixing.cut(images)
    mix = mixing.mix(_with_ones(rows))
    curves = _consistent(curves, mix[:, :-1], rows - rows.mean((1, 2), keepdim=True), doubt)
    # No light is negative, so the darkest pixels cap it.
    black = np.minimum(-curves @ mix[:, -1], np.quantile(rows.numpy(), 0.01, axis=(1, 2)))
    if black.mean() < _LEAST_BLACK * float(rows.mean()):
        return images
    corrected = images - torch.from_numpy(black).float()[:, None, None]
    is_plain = black.mean() > _PLAIN_BLACK * float(rows.mean())
    fault = f"has a black level of about {black.mean():.3g}"
    return _if_better(corrected, images, mixing, fault, 0 if is_plain else _LEAST_GAIN)


def _unshaded(images: Tensor, mixing: Mixing, frame: Tensor, operator: Operator) -> Tensor:
    """The images with the cube's shading, which a white frame has freed of the lamp's."""
    mix = torch.from_numpy(mixing.mix(mixing.cut(images))).float()
    field = shading(frame, operator, torch.einsum("bk,khw->bhw", mix, images), degree=2)
    return _if_better(images * field.clamp(0.2, 5), images, mixing, "is shaded unlike the cube", _LEAST_GAIN)


def _if_better(corrected: Tensor, images: Tensor, mixing: Mixing, fault: str, gain: float) -> Tensor:
    after, before = (mixing.unexplained(mixing.cut(each)) for each in (corrected, images))
    if not after < (1 - gain) * before:
        return images
    logger.info("The side image %s, which is corrected.", fault)
    return corrected


def _regressed(images: Tensor, cube: Tensor, seen: Tensor, light: Array) -> Array:
    """Smooth curves under the lamp, by which the cube best gives the images, both coarsely binned."""
    knots = min(_KNOTS, len(cube))
    basis = hats(torch.linspace(0, knots - 1, len(cube)), knots).double().numpy() * light
    spectra, colours = (
        F.avg_pool2d(planes * seen, 4).flatten(1).double().numpy() for planes in (cube, images)
    )
    design = (basis @ spectra).T
    bends = np.diff(np.eye(knots), 2, axis=0) * _SMOOTH * np.linalg.norm(design) / math.sqrt(knots)
    matrix = np.vstack([design, bends])
    return np.array(
        [scipy.optimize.nnls(matrix, np.pad(colour, (0, len(bends))))[0] @ basis for colour in colours]
    )


def _consistent(curves: Array, mix: Array, rows: Tensor, doubt: float) -> Array:
    """The curves, each scaled and smoothly bent so that it gives its own channel back from `mix`."""
    channels = rows.flatten(1).double().numpy()
    gram = channels @ channels.T
    waves = np.cos(np.pi * np.arange(4)[:, None] * np.linspace(0, 1, curves.shape[1]))
    found = []
    for number, curve in enumerate(curves):
        seen = (waves * curve) @ mix
        seen = seen / (exposure := seen[0] @ gram[number] / gram[number, number])
        stiffness = np.diag([0, 1, 1, 1]) * gram[number, number] * (_EXACT / doubt) ** 2
        weights = np.linalg.solve(seen @ gram @ seen.T + stiffness, seen @ gram[number])
        found.append((weights @ waves).clip(0) * curve / exposure)
    return np.array(found)


def _with_ones(channels: Tensor) -> Tensor:
    return torch.cat([channels, torch.ones_like(channels[:1])])
