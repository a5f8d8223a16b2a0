"""Judging a reconstruction with no ground truth, by the sensor's pixels that it was not shown."""

import copy
import logging
import math
from collections.abc import Callable

import torch
from torch import Tensor

from cassikit.errors import CassiError
from cassikit.method import Method
from cassikit.operators.base import Operator
from cassikit.progress import progress_bar
from cassikit.runtime.tiles import GRID

logger = logging.getLogger(__name__)

HELD_OUT = 0.03
_STRIP_ROWS, _ROUNDS, _STEPS_PER_ROUND, _PATIENCE, _RATE, _HIDDEN = 48, 20, 10, 2, 1e-4, 0.06


@torch.no_grad()
def held_out_score(
    reconstruct: Callable[[Tensor, Operator], Tensor], y: Tensor, operator: Operator, seed: int = 0
) -> float:
    """Hide 3% of the frames' pixels, reconstruct, and predict them: their signal-to-error ratio in dB.

    `reconstruct` is a method or a `Runner`. Higher is better. Scores compare methods or cameras on the
    same frames and seed, and the sensor's noise caps them.
    """
    held = _draw(y, operator, HELD_OUT, torch.Generator().manual_seed(seed))
    error = (_predict(reconstruct, y, operator, held) - y) * held
    return 10 * math.log10(
        (y * held).double().square().sum() / error.double().square().sum().clamp_min(1e-300)
    )


def adapt(method: Method, y: Tensor, operator: Operator, seed: int = 0) -> Method:
    """A copy of a learned method, tuned to predict hidden pixels of these frames from the rest.

    It never trains on the pixels that `held_out_score` uses for this seed. Their score stops the tuning and
    picks the weights, which stay as they were if nothing does better.
    """
    if not method.learned:
        raise CassiError(f"--adapt needs a learned method, and {method.name} has no weights. Leave it out.")
    method, generator = copy.deepcopy(method), torch.Generator().manual_seed(seed)
    held = _draw(y, operator, HELD_OUT, generator)
    level = method.level(y, operator)

    def run(frames: Tensor, camera: Operator) -> Tensor:
        return method(frames, camera, level)

    # Strips of rows are exact smaller cameras, once longer wavelengths move right.
    frames, camera = operator.turn(y * (1 - held)), _without(operator, held).upright()
    rows = min(_STRIP_ROWS, frames.shape[1]) if camera.separate_rows else frames.shape[1]
    light = frames.abs().sum((0, 2)).unfold(0, rows, GRID).sum(1).cpu()
    optimiser = torch.optim.Adam(method.parameters(), _RATE)
    scores, best = [held_out_score(run, y, operator, seed)], copy.deepcopy(method.state_dict())
    with progress_bar() as bar, torch.enable_grad():
        for _ in bar.track(range(_ROUNDS), description="Adapting"):
            for start in (
                GRID * torch.multinomial(light, _STEPS_PER_ROUND, True, generator=generator)
            ).tolist():
                strip = frames[:, start : start + rows]
                part = camera.rows(slice(start, start + rows)) if camera.separate_rows else camera
                hidden = _draw(strip, part, _HIDDEN, generator)
                error = (_predict(run, strip, part, hidden) - strip) * hidden / level
                optimiser.zero_grad()
                error.square().sum().backward()
                torch.nn.utils.clip_grad_norm_(method.parameters(), 1.0)
                optimiser.step()
            scores.append(held_out_score(run, y, operator, seed))
            if scores[-1] > max(scores[:-1]):
                best = copy.deepcopy(method.state_dict())
            elif scores.index(max(scores)) < len(scores) - _PATIENCE:
                break
    method.load_state_dict(best)
    logger.info("Adapting took the held-out score from %.2f to %.2f dB.", scores[0], max(scores))
    return method


def _draw(y: Tensor, operator: Operator, share: float, generator: torch.Generator) -> Tensor:
    """1 at a random share of the pixels that count. The draw turns with the direction of dispersion."""
    count = y[0].numel()
    chosen = torch.randperm(count, generator=generator) < math.ceil(share * count)
    return operator.keep_valid(operator.turn_back(chosen.view(operator.turn(y[0]).shape)).to(y))


def _without(operator: Operator, pixels: Tensor) -> Operator:
    return operator.replace(valid=operator.keep_valid(1 - pixels))


def _predict(
    reconstruct: Callable[[Tensor, Operator], Tensor], y: Tensor, operator: Operator, hidden: Tensor
) -> Tensor:
    return operator(reconstruct(y * (1 - hidden), _without(operator, hidden)).to(y))
