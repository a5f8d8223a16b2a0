"""Inference with a method: on a device, at a precision, in tiles if need be."""

import copy
import logging
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from cassikit import kernels
from cassikit.methods.method import Method
from cassikit.operators.base import Operator
from cassikit.operators.solvers import true_fp32
from cassikit.runtime.allocator import reusing_memory
from cassikit.runtime.compilation import Compilation
from cassikit.runtime.device import autocast, pick_device, pick_precision
from cassikit.runtime.replay import Replay, can_replay
from cassikit.runtime.state import evaluating
from cassikit.runtime.tiles import reconstruct_in_strips, strip_height

logger = logging.getLogger(__name__)

#: With more values than this, glibc would map and fault in each temporary afresh.
LARGE_CUBE = 2**22
#: On a GPU, the sizes of frame or strip whose work is recorded.
RECORDINGS = 4


class Runner:
    """Holds a method ready for many frames. It moves the method to the device.

    Args:
        precision: `auto`, `fp32` or `bf16`. The attribute holds what was chosen.
        compile: `auto`, `on` or `off`.
        tile: the rows of one strip. By default, as many as fit the memory budget.
        effort: `fast`, `normal` or `best`: time against quality, for a method that offers the choice.
    """

    def __init__(
        self,
        method: Method,
        device: str = "auto",
        precision: str = "auto",
        compile: str = "auto",
        tile: int | None = None,
        effort: str = "normal",
    ) -> None:
        method.check_request(effort, False)
        if effort not in method.network.efforts:
            logger.warning("%s has no effort `%s`, so it runs as it always does.", method.name, effort)
        self.effort = effort if effort in method.network.efforts else "normal"
        self.device = pick_device(device)
        self.precision = pick_precision(precision, self.device, method)
        self.method = method.to(self.device)
        self._compilation = Compilation(self.method, compile, self.device)
        replays = compile != "off" and can_replay(method, self.device)
        self._replay = Replay(self.device, RECORDINGS) if replays else None
        self.tile = tile
        self._warned = False

    @property
    def compiled(self) -> bool:
        """Whether the method runs under `torch.compile`."""
        return bool(self._compilation.modules)

    @torch.no_grad()
    def __call__(
        self, y: Tensor, operator: Operator, unknown_units: bool = False, with_sigma: bool = False
    ) -> Tensor:
        """Reconstruct `(N, H, W')` frames into float32 cubes on the CPU.

        `unknown_units` brings the frames into the range of weights with a fixed scale, and back. `with_sigma`
        gives the cubes and each value's standard deviation, stacked along a new first axis.
        """
        operator.check_frame(y)
        if (
            not self._warned
            and (reason := self.method.untrained_for(operator))
            and not self.method.misfit(operator)
        ):
            logger.warning("%s may do poorly on this camera: %s.", self.method.name, reason)
            self._warned = True
        y = y.to(self.device, torch.float32)
        if operator.mask.device != y.device or operator.mask.dtype != y.dtype:
            operator = copy.deepcopy(operator).to(y)
        level = (
            self.method.level(y, operator) if unknown_units or self.method.spec.scaling == "auto" else None
        )

        def run(frames: Tensor, camera: Operator, level: Tensor | None) -> Tensor:
            with autocast(self.precision, self.device):
                return self.method(frames, camera, level, effort=self.effort, with_sigma=with_sigma)

        work: Callable[..., Tensor] = run
        if self._replay and kernels.usable():  # A recording reads the weights where they were.
            places = tuple(weight.data_ptr() for weight in self.method.parameters())
            work = partial(self._replay, run, (self.effort, self.precision, with_sigma, places))

        def reconstruct(frames: Tensor, camera: Operator) -> Tensor:
            with evaluating(self.method), true_fp32():
                return self._on_cpu(self._compilation.step(partial(work, frames, camera, level)).float())

        upright = operator.upright()
        height = self.tile or strip_height(self.method, upright, len(y))
        with reusing_memory() if y.numel() * operator.bands > LARGE_CUBE else nullcontext():
            return operator.turn_back(reconstruct_in_strips(reconstruct, operator.turn(y), upright, height))

    def _on_cpu(self, cubes: Tensor) -> Tensor:
        """A series of frames comes back through pinned memory, which is several times faster."""
        if self._replay and self._replay.recordings:
            return torch.empty_like(cubes, device="cpu", pin_memory=True).copy_(cubes)
        return cubes.cpu()


@dataclass(frozen=True)
class Runtime:
    """Where and how methods run.

    Attributes:
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        precision: `auto`, `fp32` or `bf16`.
        compile: `auto`, `on` or `off`.
        tile: to reconstruct, the rows of one strip. By default, as many as fit the memory budget.
        recompute: to train, save memory by running each denoiser again in the backward pass.
        effort: to reconstruct, `fast`, `normal` or `best`.
    """

    device: str = "auto"
    precision: str = "auto"
    compile: str = "auto"
    tile: int | None = None
    recompute: bool = False
    effort: str = "normal"

    def runner(self, method: Method) -> Runner:
        """A method, made ready to reconstruct in this way."""
        return Runner(method, self.device, self.precision, self.compile, self.tile, self.effort)
