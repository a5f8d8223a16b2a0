"""One optimisation step, and the state that it changes."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import get_ema_multi_avg_fn

from cassikit.errors import CassiError
from cassikit.losses import Loss
from cassikit.methods.method import Method
from cassikit.operators.base import Operator
from cassikit.operators.solvers import full_precision, true_fp32
from cassikit.runtime import distributed
from cassikit.runtime.compilation import Compilation
from cassikit.runtime.device import autocast, pick_device, pick_precision
from cassikit.runtime.recompute import recompute_denoisers
from cassikit.runtime.replay import Replay, can_replay
from cassikit.runtime.runner import Runtime
from cassikit.training.batches import Batch
from cassikit.training.plan import steps_before
from cassikit.training.recipes import Recipe, named_loss
from cassikit.training.soap import Soap

#: One step in so many trains the effort `fast`, in a network that has it.
FAST_STEPS = 6
#: These losses can be replayed on a GPU. The kinds of batch that are recorded there are at most this many.
REPLAYABLE_LOSSES, RECORDINGS = ("rmse", "l1", "charbonnier"), 300
#: The steps between SOAP's eigendecompositions. A GPU is no faster at them, but far faster at all else.
REFRESH, GPU_REFRESH = 20, 100


class _Losses(nn.Module):
    """The loss of each stage that is learned from, and the network's own. Patches come at its own level."""

    def __init__(self, method: Method, recipe: Recipe, loss: Loss) -> None:
        super().__init__()
        self.method, self.recipe, self.loss = method, recipe, loss

    def forward(self, batch: Batch, count: int | None, effort: str) -> tuple[Tensor, Tensor | float]:
        cubes, own = self.method.supervised(batch.frames, batch.camera, batch.cubes, count, effort)
        cubes = cubes if self.recipe.early else cubes[-1:]
        with full_precision(batch.cubes):
            return torch.stack([self._error(cube.float(), batch.cubes) for cube in cubes]), own

    def _error(self, estimate: Tensor, truth: Tensor) -> Tensor:
        error = self.loss(estimate, truth)
        if not isinstance(error, Tensor) or (estimate.requires_grad and not error.requires_grad):
            raise CassiError(f"The loss {self.recipe.loss} gives no gradient. Compute it with torch alone.")
        return error.mean()


class Learner:
    """A method being trained, with its optimiser and the moving average of its weights.

    Args:
        loss: a function in place of the one that the recipe names.
    """

    def __init__(self, method: Method, recipe: Recipe, runtime: Runtime, loss: Loss | None = None) -> None:
        self.recipe, self.device = recipe, pick_device(runtime.device)
        self.precision = pick_precision(runtime.precision, self.device, method, training=True)
        self.method = method.to(self.device).train()
        self.average = copy.deepcopy(method).requires_grad_(False).eval()
        # A held leg goes on with the average that it starts from. A new one would be noisier than that.
        self._averaged_before = steps_before(method.card) if recipe.hold else 0
        # `AveragedModel` would walk both models in every step, which is slow for so many small tensors.
        self._averaged: dict[bool, tuple[list[Tensor], list[Tensor]]] = defaultdict(lambda: ([], []))
        for mean, current in zip(
            self.average.state_dict().values(), method.state_dict().values(), strict=True
        ):
            means, currents = self._averaged[mean.is_floating_point()]
            means.append(mean)
            currents.append(current)
        self.compilation = Compilation(method, runtime.compile, self.device, long_job=True)
        self._compile = runtime.compile
        if runtime.recompute:
            recompute_denoisers(method)
        self.parameters = [parameter for parameter in method.parameters() if parameter.requires_grad]
        self.optimizer: torch.optim.Optimizer = (
            Soap(self.parameters, recipe.rate, refresh=GPU_REFRESH if self.device.type == "cuda" else REFRESH)
            if recipe.optimizer == "soap"
            else torch.optim.Adam(self.parameters, recipe.rate)
        )
        self.module: nn.Module = _Losses(method, recipe, loss or named_loss(recipe.loss)).to(self.device)
        if distributed.world_size() > 1:
            distributed.join()
            self.module = DistributedDataParallel(self.module, find_unused_parameters=True)
        self.replay: Replay | None = None
        alone = distributed.world_size() == 1 and not runtime.recompute
        if (
            alone
            and runtime.compile != "off"
            and recipe.loss in REPLAYABLE_LOSSES
            and can_replay(method, self.device)
        ):
            self.replay, self._gradient = Replay(self.device, RECORDINGS), _joined_gradients(self.parameters)

    @property
    def compile(self) -> str:
        """The compile mode that is in effect."""
        return self._compile if self.compilation.modules else "off"

    @true_fp32()
    def step(
        self, batch: Batch, step: int, progress: float, meanwhile: Callable[[], object] = lambda: None
    ) -> float:
        """Learn from one batch and return its loss. If its gradient is not finite, that is left out: NaN.

        `meanwhile` is called while a GPU is still at work on the step.
        """
        height, width = batch.camera.scene_shape
        # Narrow scenes come in many widths, and each would have to be compiled.
        last = self.compilation.step(
            partial(self._find_gradients, batch, step, progress), rare=width < height
        )
        if self.replay:  # Nothing here waits for the device.
            size = self._gradient.norm()
            self._gradient.mul_((self.recipe.clip / (size + 1e-6)).clamp_max(1)).nan_to_num_(0, 0, 0)
            self._descend(step, progress)
        else:
            size = nn.utils.clip_grad_norm_(self.parameters, self.recipe.clip, foreach=True)
        meanwhile()
        loss, norm = torch.stack([last, size]).tolist()
        # Gradients are the same in every process, so all of them skip together.
        if not math.isfinite(norm):
            return math.nan
        if not self.replay:
            self._descend(step, progress)
        return loss

    def _descend(self, step: int, progress: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = self.recipe.rate_at(progress, step)
        self.optimizer.step()
        decay = self.recipe.ema_at(self._averaged_before + step)
        for is_float, tensors in self._averaged.items():  # Counters are copied.
            get_ema_multi_avg_fn(decay if is_float else 0.0)(*tensors, step)

    def _find_gradients(self, batch: Batch, step: int, progress: float) -> Tensor:
        """Set the parameters' gradients, and return the last stage's loss."""
        network, stages = self.method.network, self.method.spec.stages
        count = self.recipe.stages_at(progress, stages) if network.shares_stages and stages else None
        effort = "fast" if "fast" in network.efforts and step % FAST_STEPS == FAST_STEPS - 1 else "normal"
        early = batch.cubes.new_full((), self.recipe.early * (1 - self.recipe.toward_end(progress)) ** 2)

        def work(frames: Tensor, camera: Operator, cubes: Tensor, early: Tensor) -> Tensor:
            with autocast(self.precision, self.device):
                losses, own = self.module(Batch(frames, camera, cubes), count, effort)
            (losses[-1] + early * losses.mean() + own).backward()
            return losses[-1].detach()

        if self.replay:
            self._gradient.zero_()
            return self.replay(work, (count, effort), *batch, early)
        self.optimizer.zero_grad()
        return work(*batch, early)

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name).state_dict() for name in ("method", "average", "optimizer")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, saved in state.items():
            getattr(self, name).load_state_dict(saved)


def _joined_gradients(parameters: list[nn.Parameter]) -> Tensor:
    """One tensor that holds all the gradients, which then stay in place as a replay needs."""
    sizes = [parameter.numel() for parameter in parameters]
    joined = parameters[0].new_zeros(sum(sizes))
    for parameter, part in zip(parameters, joined.split(sizes), strict=True):
        parameter.grad = part.as_strided(parameter.shape, parameter.stride())
    return joined
