"""Kalman unfolding whose spectra adapt to the scene and its lamp, on any camera."""

import math
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

import cassikit as ck
from cassikit.layers import Fold, SequentialUpdate, full_precision, gaussian_estimate, pad_to_multiple
from cassikit_default.basis import Basis
from cassikit_default.description import FACTS, describe, overlap
from cassikit_default.kalman import Prior
from cassikit_default.lamp import LampSearch
from cassikit_default.sigma import Sigma
from cassikit_default.stage import Stage
from cassikit_default.views import VIEWS, View

#: How often several shots are gone through in a stage, in training and otherwise.
TRAINING_SWEEPS, SWEEPS = 2, 4
#: Real optics blur light onto pixels that the mask leaves dark. Fitting that would give spikes.
STRAY = 0.1


class State(NamedTuple):
    """What a stage leaves: the coefficients, the matrix that makes a cube of them, and the features."""

    coefficients: Tensor
    basis: Basis
    features: Tensor


class Adaptive(ck.Unfolding):
    """Each stage denoises the coefficient images, refits the lamp, then solves for each exposure in turn.

    Args:
        rank: the number of cosines.
        width: the channels that the denoiser sees.
        groups: how many sets of weights the stages share out.
        fast_stages: how many of the stages the effort `fast` runs. With 0, it is half of them.
        tint: the power of the scene's mean spectrum that multiplies every cosine.
    """

    any_bands = shares_stages = suits_bf16 = gives_sigma = replayable = True
    gaussian_start = 10
    efforts = ("fast", "normal", "best")
    bytes_per_voxel = 64
    default_stages = 12

    def __init__(
        self,
        make_denoiser: ck.MakeDenoiser,
        bands: int,
        stages: int,
        *,
        rank: Annotated[int, Field(ge=1, le=256)] = 12,
        width: Annotated[int, Field(ge=1, le=1024)] = 64,
        groups: Annotated[int, Field(ge=1, le=64)] = 3,
        fast_stages: Annotated[int, Field(ge=0)] = 0,
        tint: Annotated[float, Field(ge=0, le=1)] = 0,
    ) -> None:
        super().__init__()
        self.rank, self.tint = rank, tint
        groups = min(groups, stages)
        self.groups: Any = nn.ModuleList(
            Stage(make_denoiser(width, group * stages // groups), rank, width) for group in range(groups)
        )
        self.first_prior, self.sigma = Prior(rank), Sigma(width)
        self.of_mask, self.of_camera = Fold(1, width), nn.Linear(FACTS, width, bias=False)
        self.of_camera.weight.data *= 0.1
        self.of_stage = nn.ParameterList(torch.zeros(width) for _ in range(stages))
        # The effort `fast` runs evenly spaced stages, ending with the last, and each has a further bias.
        count = min(fast_stages, stages) or math.ceil(stages / 2)
        self.fast_stages = np.linspace(stages - 1, 0, count).round().astype(int).tolist()[::-1]
        self.of_fast_stage = nn.Parameter(torch.zeros(len(self.fast_stages), width))

    def forward(self, y: Tensor, operator: ck.Operator) -> Tensor:
        return self.reconstruct_at(y, operator)[0]

    def iterates(self, y: Tensor, operator: ck.Operator) -> Iterator[Tensor]:
        share = overlap(operator)
        runs = [self.states(frames * share, camera, VIEWS[0]) for frames, camera in self._frames(y, operator)]
        for states in zip(*runs, strict=True):
            yield torch.cat([state.basis.cube(state.coefficients) for state in states]) / share

    def reconstruct_at(
        self, y: Tensor, operator: ck.Operator, effort: str = "normal", with_sigma: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        views = VIEWS if effort == "best" else VIEWS[:1]
        share, cubes, sigmas = overlap(operator), [], []
        for frames, camera in self._frames(y, operator):
            cube = sigma = y.new_zeros(())
            for view in views:
                state = deque(self.states(frames * share, camera, view, effort == "fast"), maxlen=1)[0]
                own = state.basis.cube(state.coefficients, 1 / (share * len(views)))
                cube = own if view is views[0] else cube + own
                if with_sigma:
                    sigma = sigma + self.sigma(state, camera, view) / (share * len(views))
            cubes.append(cube)
            sigmas.append(sigma)
        return _joined(cubes), _joined(sigmas) if with_sigma else None

    def supervised(
        self, y: Tensor, operator: ck.Operator, truth: Tensor, stages: int | None, effort: str = "normal"
    ) -> tuple[list[Tensor], Tensor]:
        """Making a cube is slow, so only an early, a middle and the last stage give one."""
        states = list(islice(self.states(y, operator, VIEWS[0], effort == "fast"), stages))
        chosen = states[len(states) // 6], states[len(states) // 2], states[-1]
        cubes = [state.basis.cube(state.coefficients) for state in chosen]
        coefficients, basis, features = states[-1]  # σ learns from one patch.
        sigma = self.sigma(State(coefficients[:1], basis, features[:1]), operator, VIEWS[0])
        return cubes, self.sigma.loss(sigma, cubes[-1][:1], truth[:1])

    def states(self, y: Tensor, operator: ck.Operator, view: View, fast: bool = False) -> Iterator[State]:
        """Run the stages. All the frames share one lamp."""
        basis = Basis(self.rank, operator.bands, y)
        sweeps, search = TRAINING_SWEEPS if self.training else SWEEPS, LampSearch(y, operator)
        with full_precision(y):
            start = gaussian_estimate(y, operator, self.gaussian_start)
            if self.tint:
                basis = basis.tinted(start.mean((0, 2, 3)), self.tint)
                start = start / basis.tint[:, None, None]
            coefficients = basis.correlate(start) / basis.spread[:, None, None]
        update = SequentialUpdate(y, operator, basis.matrix, sweeps, STRAY)
        camera = self.of_camera(describe(operator, basis))
        mask = self.of_mask(pad_to_multiple(view(operator.masks.mean(1, keepdim=True) - 0.5), 2).to(camera))
        # The coefficients, the step and the score are each brought to a like range.
        gains = torch.stack([torch.full_like(basis.spread, 2), (32 / basis.spread).sqrt(), 8 / basis.spread])
        gains = gains.repeat(1, 4).view(-1, 1, 1)

        spread, direction, variances, spectrum = self.first_prior(
            torch.zeros_like(coefficients[:, :1]), coefficients, basis.spread
        )
        step, score = update(coefficients, direction, variances, spectrum, 0.003 * spread.square())
        coefficients, features, memory = coefficients + step, None, None
        for place, index in enumerate(self.fast_stages if fast else range(len(self.of_stage))):
            bias = self.of_stage[index] + self.of_fast_stage[place] if fast else self.of_stage[index]
            stage = self.groups[index * len(self.groups) // len(self.of_stage)]
            found = (
                each.contiguous(memory_format=torch.channels_last) for each in (coefficients, step, score)
            )
            coefficients, (spread, direction, variances, spectrum), side_map, features, memory = stage(
                *found, spread, basis.spread, gains, bias + camera, mask, features, memory, view
            )
            with full_precision(y):
                relit = search.relit(basis, coefficients, index)
            if relit is not basis:
                basis, update = relit, SequentialUpdate(y, operator, relit.matrix, sweeps, STRAY)
                camera = self.of_camera(describe(operator, basis))
            side_noise = 0.003 * torch.exp(6 * torch.tanh(side_map)) if update.sides else side_map
            step, score = update(coefficients, direction, variances, spectrum, side_noise)
            coefficients = coefficients + step
            yield State(coefficients, basis, features)

    def _frames(self, y: Tensor, operator: ck.Operator) -> list[tuple[Tensor, ck.Operator]]:
        """Each frame alone, since each has its own lamp. The patches of a training batch share one."""
        if len(y) == 1 or self.training:
            return [(y, operator)]
        return [(frame[None], _camera_of(operator, index)) for index, frame in enumerate(y)]


def _joined(cubes: list[Tensor]) -> Tensor:
    return torch.cat(cubes) if cubes[1:] else cubes[0]


def _camera_of(operator: ck.Operator, index: int) -> ck.Operator:
    """One frame's camera, where each frame of a batch may have its own mask and dead pixels."""
    camera, valid = operator.remasked(lambda masks: masks[index % len(masks), None]), operator.valid
    return camera if valid is None or valid.ndim < 3 else camera.replace(valid=valid[index % len(valid)])
