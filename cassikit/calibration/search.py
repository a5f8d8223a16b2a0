"""Finding the geometry that best explains a camera's patches."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from cassikit.calibration.patches import COLUMNS, ROWS, Fit, Geometry, Patches
from cassikit.camera.alignment import MAX_BLUR

#: The unknowns, each a change from the starting geometry in pixels: of the first band's mask across and
#: along the dispersion, of the mask's corner by rotation, of the last band along and across the
#: dispersion, and of the blur's variance.
ACROSS, ALONG, TURN, STRETCH, TILT, BLUR_ACROSS, BLUR_ALONG = UNKNOWNS = tuple(range(7))
#: How far the coarse search looks, in pixels, in degrees, and as a share of the step.
REACH, MOST_ROTATION, MOST_STRETCH = 4, 1.0, 0.04
# In pixels: the probe for slopes, and how far from where they were probed they still serve.
_PROBE, _NEAR = 0.03, 0.1
# By this much the mean log variance rises, at the least, once a mask that fits is moved.
_LOCKED = 0.5


class Estimate(NamedTuple):
    """A change, and the mean log variance that it leaves."""

    change: Tensor
    cost: float


@dataclass(frozen=True)
class Search:
    """Some patches, and the geometry that changes are made to.

    Attributes:
        pivot: the share of the dispersion at which the mask was recorded, so that a tilt does not move it.
    """

    patches: Patches
    start: Geometry
    pivot: float = 0.0

    @property
    def radius(self) -> float:
        return math.hypot(*self.patches.masks.shape[1:]) / 2

    @property
    def positions(self) -> Tensor:
        """Where on the mask each patch lies, down and right from its centre."""
        middle = torch.tensor([ROWS, COLUMNS - float(self.start.shifts.max())]) / 2
        return self.patches.corners + middle - torch.tensor(self.patches.masks.shape[1:]) / 2

    def within(self, radius: float) -> Search:
        """The same search on the patches near the centre, or on all if too few are."""
        near = (self.positions.norm(dim=1) < radius).nonzero()[:, 0]
        return replace(self, patches=self.patches.select(near)) if len(near) >= 64 else self

    def on(self, count: int) -> Search:
        """The same search on fewer patches."""
        return replace(self, patches=self.patches.brightest(count))

    def split(self) -> tuple[Search, Search]:
        """The same search on three quarters of the patches, and on the rest."""
        held = torch.arange(len(self.patches)) % 4 == 3
        fitted, held_out = (self.patches.select(part.nonzero()[:, 0]) for part in (~held, held))
        return replace(self, patches=fitted), replace(self, patches=held_out)

    def whitened(self, change: Tensor) -> Search:
        return replace(self, patches=self.patches.whitened(self.patches.images(self.geometry(change))))

    def on_clearest(self, change: Tensor, count: int) -> Search:
        """The same search on the patches that a change explains best: those where the scene is plain."""
        plain = replace(self, patches=replace(self.patches, whitening=torch.ones(len(self.patches))))
        unexplained = plain.costs(change) - plain.patches.target.square().mean(1).log()
        return replace(self, patches=self.patches.select(unexplained.argsort(stable=True)[:count]))

    def geometry(self, change: Tensor) -> Geometry:
        alignment, shifts = self.start
        across, along, turn, stretch, tilt, *blur = change.tolist()
        span = max(float(shifts.max()), 1.0)
        fields = {
            "shift": (alignment.shift[0] + across + self.pivot * tilt, alignment.shift[1] + along),
            "rotation": alignment.rotation + math.degrees(turn / self.radius),
            "tilt": alignment.tilt + math.degrees(tilt / span),
            "blur": tuple(
                min(math.sqrt(max(sigma**2 + more, 0)), MAX_BLUR)
                for sigma, more in zip(alignment.blur, blur, strict=True)
            ),
        }
        return Geometry(alignment.model_copy(update=fields), shifts * max(1 + stretch / span, 0))

    def costs(self, change: Tensor, slopes: bool = True) -> Tensor:
        """The log variance that a change leaves in each patch."""
        fit = self.patches.fit(self.patches.images(self.geometry(change)), slopes)
        return self.patches.variances(fit).log()

    def is_locked(self) -> bool:
        """Whether the mask fits far better where it is than two pixels to either side of the dispersion."""
        moves = torch.tensor([0.0, -2, 2])[:, None] * torch.eye(len(UNKNOWNS))[ACROSS]
        here, *beside = (float(self.costs(move, slopes=False).mean()) for move in moves)
        return here < min(beside) - _LOCKED

    def coarse(self) -> Tensor:
        """The best whole-pixel move. Each patch tries every shift, and a rotation gives each its own."""
        offsets = torch.arange(-REACH, REACH + 1)
        moves = torch.cartesian_prod(offsets, offsets)
        count, side = len(self.patches), len(offsets)
        wide = self.patches.images(self.start, margin=REACH)
        windows = wide.unfold(2, ROWS, 1).unfold(3, COLUMNS + self.patches.lag, 1)
        moved = self.patches.select(torch.arange(count).repeat(len(moves)))
        fit = moved.fit(windows.movedim((2, 3), (0, 1)).flatten(0, 2), slopes=False)
        # A window further down and right shows the mask moved up and left.
        costs = moved.variances(fit).log().view(side, side, count).flip(0, 1)
        reach = math.ceil(2 * self.radius * math.radians(MOST_ROTATION))
        turns = torch.arange(-reach, reach + 1) / 2
        down, right = self.positions.T
        swings = turns[:, None, None] / self.radius * torch.stack([-right, down], 1)
        local = ((moves[:, None, None] + swings).round().long() + REACH).clamp(0, side - 1)
        totals = costs[local[..., 0], local[..., 1], torch.arange(count)].mean(2) + 1e-4 * turns.abs()
        move, turn = divmod(int(totals.argmin()), len(turns))
        change = torch.zeros(len(UNKNOWNS))
        change[ACROSS], change[ALONG], change[TURN] = *moves[move], turns[turn]
        return change

    def scan_ends(self, change: Tensor) -> Tensor:
        """The three best moves of the first and the last band, in half pixels.

        Moving the mask by a step looks much like moving the spectrum by a band, so a descent can stop
        with one end a band out.
        """
        reach = min(max(4, round(2 * MOST_STRETCH * float(self.start.shifts.max()))), 16)
        firsts, lasts = torch.cartesian_prod(torch.arange(-4, 5) / 2, torch.arange(-reach, reach + 1) / 2).T
        trials = change.repeat(len(firsts), 1)
        trials[:, ALONG] += firsts
        trials[:, STRETCH] += lasts - firsts
        return trials[torch.stack([self.costs(trial).mean() for trial in trials]).argsort()[:3]]

    def refine(self, change: Tensor, free: tuple[int, ...], rounds: int, goal: float = math.inf) -> Estimate:
        """Gauss–Newton on the `free` unknowns. Each patch weighs as the inverse of its residual variance.

        It gives up once the cost falls too slowly to reach the `goal`.
        """
        patches, lowest = self.patches, self._lowest
        fit = patches.fit(patches.images(self.geometry(change)))
        cost = float(patches.variances(fit).log().mean())
        for _ in range(rounds if free else 0):
            jacobian = fit.unexplained(torch.stack([self._slope(change, each, fit) for each in free], 1))
            weighted = jacobian / patches.variances(fit)[:, None, None]
            pulls = torch.einsum("pji,pi->j", weighted, fit.residual)
            # A blur that is at 0 and is pulled below it stays out of this round.
            moving = ((change > lowest)[list(free)] | (pulls > 0)).float()
            normal = torch.einsum("pji,pki->jk", weighted, jacobian) * moving * moving[:, None]
            step = torch.zeros(len(UNKNOWNS))
            step[list(free)] = torch.linalg.solve(normal + torch.eye(len(free)), pulls * moving)
            step *= (0.6 / step.abs().max()).clamp_max(1)
            for share in (1.0, 0.4, 0.1):
                trial = torch.maximum(change + share * step, lowest)
                trial_fit = patches.fit(patches.images(self.geometry(trial)))
                if (trial_cost := float(patches.variances(trial_fit).log().mean())) < cost:
                    change, fit, cost, gain = trial, trial_fit, trial_cost, cost - trial_cost
                    break
            else:
                break
            if step.abs().max() < 0.004 or cost - 2 * gain > goal:
                break
        return Estimate(change, cost)

    @cached_property
    def _lowest(self) -> Tensor:
        lowest = torch.full((len(UNKNOWNS),), -math.inf)
        lowest[BLUR_ACROSS:] = -torch.tensor(self.start.alignment.blur).square()
        return lowest

    @cached_property
    def _probed(self) -> dict[int, list[tuple[Tensor, Tensor]]]:
        """For each unknown, the changes at which its slope was probed, and that slope."""
        return {unknown: [] for unknown in UNKNOWNS}

    def _slope(self, change: Tensor, unknown: int, fit: Fit) -> Tensor:
        """How the fitted patches vary with one unknown. Probing is slow, so a slope from nearby will do."""
        for place, slope in self._probed[unknown]:
            if (change - place).abs().max() < _NEAR:
                return slope
        probe = _PROBE * torch.eye(len(UNKNOWNS))[unknown]
        above, below = change + probe, torch.maximum(change - probe, self._lowest)
        difference = self.patches.images(self.geometry(above)) - self.patches.images(self.geometry(below))
        slope = self.patches.mixed(difference, fit) / (above - below).sum()
        self._probed[unknown].append((change, slope))
        return slope
