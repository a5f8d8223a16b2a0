"""Estimating a camera's alignment, step and noise from its captures."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cassikit.calibration.patches import COLUMNS, ROWS, Geometry, Patches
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
_PER_PIXEL = torch.tensor([0.01, 0.015, 0.01, 0.015, 0.01, 0.05, 0.05])
# The order in which unknowns are put in doubt.
_DOUBTED = ([TILT], [BLUR_ALONG], [BLUR_ACROSS], [TURN], [ALONG, STRETCH], [STRETCH], [ALONG], [ACROSS])


class Evidence(NamedTuple):
    """How much of the patches' residual a change removes, as a mean log ratio, and its standard error."""

    gain: float
    error: float

    def exceeds(self, least: float, errors: float = 4) -> bool:
        return self.gain > max(least, errors * self.error)


def start_search(captures: Sequence[Capture], camera: Camera) -> Search | None:
    """`None` if the frames are too small or too dark to tell anything."""
    if min(min(capture.frame.shape) for capture in captures) < max(ROWS, COLUMNS):
        return None
    turn = partial(directions.turn, direction=camera.direction)
    frames = [(turn(capture.frame), turn(capture.weights)) for capture in captures]
    masks = turn(as_float_tensor(camera.mask.reshape(-1, *camera.mask.shape[-2:])))
    shifts = torch.tensor(camera.band_shifts)
    patches = Patches.cut(frames, masks, torch.tensor(camera.response or [1.0] * camera.bands), camera.lag)
    if len(patches) < FEWEST_PATCHES:
        return None
    start, pivot = Geometry(camera.alignment.upright(camera.direction), shifts), 0.0
    if camera.lasers and shifts.any():
        pivot = float(np.interp(np.mean(camera.lasers), camera.wavelengths, shifts / shifts.max()))
    return Search(patches, start, pivot)


def is_in_place(search: Search, free: tuple[int, ...], least: float) -> bool:
    """Whether the mask is in sight, and one round of descent gains under `least`. It is a quick look."""
    none = torch.zeros(len(UNKNOWNS))
    few = search.on(32).whitened(none)
    if not few.is_locked():
        return False
    best = few.refine(none, tuple(unknown for unknown in free if unknown != TILT), rounds=1)
    return float(few.costs(none).mean()) - best.cost < least


def rough_fit(search: Search, free: tuple[int, ...], expect_none: bool = False) -> tuple[Tensor, float]:
    """A rough change from a few dozen patches, and what it gains on those.

    With `expect_none`, a mask that is in sight is not sought.
    """
    # Far from the centre, a slight rotation is past the coarse search's reach. So the view widens by steps.
    radius = 500
    change = torch.zeros(len(UNKNOWNS))
    fewest = search.within(radius).on(32).whitened(change)
    if not (expect_none and fewest.is_locked()):
        change = fewest.coarse()
    rigid, blurs = (tuple(set(group) & set(free)) for group in (_RIGID, (BLUR_ACROSS, BLUR_ALONG)))
    while True:
        few = search.within(radius).on(64).whitened(change)
        change = few.refine(change, rigid, rounds=4).change
        if radius >= search.radius:
            change, cost = few.refine(change, blurs, rounds=2)
            return change, float(few.costs(torch.zeros_like(change)).mean()) - cost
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


def partial_fit(search: Search, change: Tensor, free: tuple[int, ...]) -> Tensor:
    """`fine_fit` for a camera of which only some unknowns are in doubt."""
    change = only(change, free)
    clear = search.on(_POOL).whitened(change).on_clearest(change, min(max(len(search.patches) // 2, 48), 200))
    clear = replace(clear, patches=replace(clear.patches, knots=_FINE_KNOTS))
    return _pruned(clear, clear.refine(change, free, rounds=6), free).change


def only(change: Tensor, kept: tuple[int, ...]) -> Tensor:
    """A change with its other unknowns at 0."""
    return change * torch.tensor([unknown in kept for unknown in UNKNOWNS])


def weigh(search: Search, change: Tensor, against: Tensor | None = None) -> Evidence:
    """The evidence for a change, against none or another. Each patch may take any spectrum."""
    patches = replace(search.on(160).patches, knots=_MOST_KNOTS)

    def costs(change: Tensor) -> Tensor:
        images = patches.images(search.geometry(change))
        whitened = patches.whitened(images, slopes=False)
        return whitened.variances(whitened.fit(images, slopes=False)).log()

    gains = costs(torch.zeros_like(change) if against is None else against) - costs(change)
    return Evidence(float(gains.mean()), float(gains.std()) / math.sqrt(len(gains)))


def changed(camera: Camera, search: Search, change: Tensor) -> Camera:
    """The camera after a change."""
    if not change.any():
        return camera
    alignment, shifts = _with_best_outside(search.on(_POOL), change).geometry(change)
    ratio = float(shifts.max() / search.start.shifts.max()) if shifts.any() else 1.0
    after = replace(
        camera,
        alignment=alignment.upright(camera.direction, back=True).rounded(),
        step=round(camera.step * ratio, 5),
        shifts=camera.shifts and tuple(round(shift * ratio, 4) for shift in camera.shifts),
    )
    if camera.sensor.origin is None or camera.direction in ("right", "down"):
        return after
    # Band 0 keeps its place at the frame's far end, so a longer frame starts earlier.
    (top, left), before, now = camera.sensor.origin, camera.frame_shape, after.frame_shape
    origin = top + before[0] - now[0], left + before[1] - now[1]
    return replace(after, sensor=replace(camera.sensor, origin=origin))


def describe(camera: Camera, before: Camera) -> str:
    """What calibration found, in words."""
    now, was = camera.alignment, before.alignment
    spreads = max(camera.band_shifts), max(before.band_shifts)
    findings = {
        "the mask lies {:.2f} px down and {:.2f} px right".format(*now.shift): now.shift != was.shift,
        f"it is turned by {now.rotation:.3f}°": now.rotation != was.rotation,
        "it is blurred by {:.2f} px vertically and {:.2f} px horizontally".format(*now.blur): now.blur
        != was.blur,
        f"the mean step is {spreads[0] / max(camera.bands - 1, 1):.3f} px": spreads[0] != spreads[1],
        f"the dispersion tilts by {now.tilt:.2f}°": now.tilt != was.tilt,
    }
    return "; ".join(text for text, found in findings.items() if found) or "the geometry was right"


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
    # About a laser's own band, a tilt is a likelier cause than a shift that would look much the same.
    for doubted in ([ACROSS], *_DOUBTED) if search.pivot and TILT in free else _DOUBTED:
        fewer = tuple(unknown for unknown in free if unknown not in doubted)
        if fewer != free:
            start = best.change.index_fill(0, torch.tensor(doubted), 0)
            for_a_tilt = bool(search.pivot) and doubted == [ACROSS] and TILT in free
            goal = _doubted_cost(best) + for_a_tilt * _PER_UNKNOWN
            without = search.refine(start, fewer, rounds=3, goal=goal)
            if _doubted_cost(without) <= goal:
                free, best = fewer, without
    return replace(search).refine(best.change, free, rounds=2)  # A new search probes its slopes afresh.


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
