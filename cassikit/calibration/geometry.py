"""Estimating a camera's alignment, step and noise from its captures."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from cassikit.calibration.patches import Geometry, Patches
from cassikit.calibration.search import (
    ACROSS,
    ALONG,
    BLUR_ACROSS,
    BLUR_ALONG,
    STRETCH,
    TILT,
    TURN,
    UNKNOWNS,
    Estimate,
    Search,
)
from cassikit.camera.alignment import Alignment
from cassikit.camera.capture import Capture
from cassikit.camera.model import Camera
from cassikit.operators import directions
from cassikit.operators.base import as_float_tensor
from cassikit.operators.noise import QUANTUM_EFFICIENCY, Noise

#: With fewer usable patches than this, nothing can be told.
FEWEST_PATCHES = 16
_POOL, _FINE_KNOTS, _MOST_KNOTS = 800, 10, 48
_RIGID = (ACROSS, ALONG, TURN, STRETCH)
# What a change must take off the mean log variance to be believed: so much for each unknown, and so much more
# for each pixel of it. Smaller gains can come from the scene's texture, which a blurred mask mimics best.
_PER_UNKNOWN = 0.01
_PER_PIXEL = torch.tensor([0.01, 0.015, 0.01, 0.015, 0.04, 0.05, 0.05])
# The order in which unknowns are put in doubt.
_DOUBTED = ([TILT], [BLUR_ALONG], [BLUR_ACROSS], [TURN], [ALONG, STRETCH], [STRETCH], [ALONG], [ACROSS])


class Evidence(NamedTuple):
    """How much of the patches' residual a change removes, as a mean log ratio, and its standard error."""

    gain: float
    error: float

    def exceeds(self, least: float) -> bool:
        return self.gain > max(least, 4 * self.error)


def start_search(captures: Sequence[Capture], camera: Camera) -> Search:
    turn = partial(directions.turn, direction=camera.direction)
    frames = [(turn(capture.frame), turn(capture.weights)) for capture in captures]
    masks = turn(as_float_tensor(camera.mask.reshape(-1, *camera.mask.shape[-2:])))
    shifts = torch.tensor(camera.band_shifts)
    patches = Patches.cut(frames, masks, torch.tensor(camera.response or [1.0] * camera.bands), camera.lag)
    return Search(patches, Geometry(_turned(camera.alignment, camera.direction, back=False), shifts))


def rough_fit(search: Search) -> Tensor:
    """A rough change, from a few dozen patches."""
    # Far from the centre, a slight rotation is past the coarse search's reach. So the view widens by steps.
    radius = 500
    change = search.within(radius).on(32).whitened(torch.zeros(len(UNKNOWNS))).coarse()
    while True:
        few = search.within(radius).on(64).whitened(change)
        change = few.refine(change, _RIGID, rounds=4).change
        if radius >= search.radius:
            return few.refine(change, (BLUR_ACROSS, BLUR_ALONG), rounds=2).change
        radius *= 2


def fine_fit(search: Search, change: Tensor) -> Tensor:
    """From a rough change to the best one. An unknown that the patches cannot tell from 0 is left at 0."""
    pool = search.on(_POOL).whitened(change)
    few = pool.on(96)
    # A real, continuous spectrum blurs the mask along the rows. Found late, that would pass for a shift.
    smeared = torch.zeros_like(change)
    smeared[[ACROSS, BLUR_ALONG]] = torch.tensor([change[ACROSS], 0.4])
    tried = [
        few.refine(start, (*_RIGID, BLUR_ALONG), rounds=5)
        for start in (change, smeared, *few.scan_ends(change))
    ]
    change = min(tried, key=lambda estimate: float(pool.costs(estimate.change).mean())).change
    search = _with_best_outside(pool.whitened(change), change)
    clear = search.on_clearest(change, min(max(2 * len(pool.patches) // 5, 48), 300))
    # A stiff spectrum finds the way, but would bend the step to fit a steep one.
    clear = replace(clear, patches=replace(clear.patches, knots=_FINE_KNOTS))
    best = clear.refine(change, UNKNOWNS, rounds=10)
    options = [_pruned(clear, best, UNKNOWNS)]
    if best.change[BLUR_ALONG] > 0.3:
        rigid = tuple(unknown for unknown in UNKNOWNS if unknown not in (STRETCH, TILT))
        options.append(_pruned(clear, clear.refine(smeared, rigid, rounds=10), rigid))
    return min(options, key=_doubted_cost).change


def weigh(search: Search, change: Tensor) -> Evidence:
    """The evidence for a change. Each patch may take any spectrum, so that spiky ones raise no alarm."""
    patches = replace(search.on(160).patches, knots=_MOST_KNOTS)

    def costs(change: Tensor) -> Tensor:
        images = patches.images(search.geometry(change))
        whitened = patches.whitened(images, slopes=False)
        return whitened.variances(whitened.fit(images, slopes=False)).log()

    gains = costs(torch.zeros_like(change)) - costs(change)
    return Evidence(float(gains.mean()), float(gains.std()) / math.sqrt(len(gains)))


def changed(camera: Camera, search: Search, change: Tensor) -> Camera:
    """The camera after a change."""
    if not change.any():
        return camera
    alignment, shifts = _with_best_outside(search.on(_POOL), change).geometry(change)
    ratio = float(shifts.max() / search.start.shifts.max()) if shifts.any() else 1.0
    after = replace(
        camera,
        alignment=_turned(alignment, camera.direction, back=True),
        step=round(camera.step * ratio, 5),
        shifts=camera.shifts and tuple(round(shift * ratio, 4) for shift in camera.shifts),
    )
    if camera.sensor.origin is None or camera.direction in ("right", "down"):
        return after
    # Band 0 keeps its place at the frame's far end, so a longer frame starts earlier.
    (top, left), before, now = camera.sensor.origin, camera.frame_shape, after.frame_shape
    origin = top + before[0] - now[0], left + before[1] - now[1]
    return replace(after, sensor=replace(camera.sensor, origin=origin))


def estimate_noise(search: Search, change: Tensor, peak: float) -> Noise:
    """The noise, from the plainest patches. Fine texture counts as noise, so it errs high."""
    # Unlit patches show the read noise alone, whichever law the light follows.
    light = search.patches.values.mean((1, 2))
    patches = search.patches.select((light > 0.02 * light.max()).nonzero()[:_POOL, 0])
    # The two differences sum the noise of four pixels.
    variances = patches.fit(patches.images(search.geometry(change))).variances / 4
    light = patches.values.mean((1, 2)).clamp_min(1e-6)
    quantiles = torch.tensor([0.05, 0.25, 0.5])
    constant, per_light = variances.quantile(quantiles), (variances / light).quantile(quantiles)
    # Whichever law holds, plain patches crowd together under it. Their lower quartile is 0.85 of the mean.
    if per_light[2] * constant[0] < constant[2] * per_light[0]:
        bits = math.log2((1 - QUANTUM_EFFICIENCY) * 0.85 / float(per_light[1]))
        return Noise("shot", round(min(max(bits, 1), 22), 1))
    return Noise("gaussian", float(f"{math.sqrt(constant[1] / 0.85) * peak:.3g}"))


def _pruned(search: Search, best: Estimate, free: tuple[int, ...]) -> Estimate:
    """An estimate less the unknowns that do not earn their place."""
    for doubted in _DOUBTED:
        fewer = tuple(unknown for unknown in free if unknown not in doubted)
        if fewer != free:
            without = search.refine(best.change.index_fill(0, torch.tensor(doubted), 0), fewer, rounds=3)
            if _doubted_cost(without) <= _doubted_cost(best):
                free, best = fewer, without
    return best


def _doubted_cost(estimate: Estimate) -> float:
    change = estimate.change
    return estimate.cost + float(_PER_UNKNOWN * change.count_nonzero() + _PER_PIXEL @ change.abs())


def _with_best_outside(search: Search, change: Tensor) -> Search:
    """The search with the better guess at what lies beyond the recorded mask."""
    alignment, shifts = search.start
    options = [
        replace(search, start=Geometry(alignment.model_copy(update={"outside": outside}), shifts))
        for outside in ("dark", "edge")
    ]
    return min(options, key=lambda option: float(option.costs(change).mean()))


def _turned(alignment: Alignment, direction: str, back: bool) -> Alignment:
    """An alignment as the upright camera sees it or, with `back`, the reverse."""
    (first, second), blur = alignment.shift, alignment.blur
    flip = -1 if direction in ("left", "up") else 1
    if direction in ("down", "up"):
        shift, blur, sense = (flip * second, first) if back else (second, flip * first), blur[::-1], -flip
    else:
        shift, sense = (first, flip * second), flip
    return Alignment(
        shift=(round(shift[0], 3) + 0.0, round(shift[1], 3) + 0.0),
        rotation=round(sense * alignment.rotation, 4) + 0.0,
        blur=(round(blur[0], 3), round(blur[1], 3)),
        tilt=round(sense * alignment.tilt, 3) + 0.0,
        outside=alignment.outside,
    )
