"""One optimisation step, and the state that it changes."""

import copy
import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import get_ema_multi_avg_fn

from cassikit.errors import CassiError
from cassikit.losses import Loss
from cassikit.methods.method import Method
from cassikit.operators.solvers import full_precision, true_fp32
from cassikit.runtime import distributed
from cassikit.runtime.compilation import Compilation
from cassikit.runtime.device import autocast, pick_device, pick_precision
from cassikit.runtime.recompute import recompute_denoisers
from cassikit.runtime.runner import Runtime
from cassikit.training.batches import Batch
from cassikit.training.recipes import Recipe, named_loss
from cassikit.training.soap import Soap

#: One step in so many trains the effort `fast`, in a network that has it.
FAST_STEPS = 4


class _Losses(nn.Module):
    """The loss of each stage that is learned from, and the network's own. Patches come at its own level."""

    def __init__(self, method: Method, recipe: Recipe, loss: Loss) -> None:
        super().__init__()
        self.method, self.recipe, self.loss = method, recipe, loss

    def forward(self, batch: Batch, step: int, progress: float) -> tuple[Tensor, Tensor | float]:
        network, stages = self.method.network, self.method.spec.stages
        count = self.recipe.stages_at(progress, stages) if network.shares_stages and stages else None
        effort = "fast" if "fast" in network.efforts and step % FAST_STEPS == FAST_STEPS - 1 else "normal"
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
            Soap(self.parameters, recipe.rate)
            if recipe.optimizer == "soap"
            else torch.optim.Adam(self.parameters, recipe.rate)
        )
        self.module: nn.Module = _Losses(method, recipe, loss or named_loss(recipe.loss)).to(self.device)
        if distributed.world_size() > 1:
            distributed.join()
            self.module = DistributedDataParallel(self.module, find_unused_parameters=True)

    @property
    def compile(self) -> str:
        """The compile mode that is in effect."""
        return self._compile if self.compilation.modules else "off"

    @true_fp32()
    def step(self, batch: Batch, step: int, progress: float) -> float:
        """Learn from one batch and return its loss. If that is not finite, nothing is learned: NaN."""
        last = self.compilation.step(lambda: self._find_gradients(batch, step, progress))
        size = nn.utils.clip_grad_norm_(self.parameters, self.recipe.clip, foreach=True)
        loss, norm = torch.stack([last, size]).tolist()  # One wait for the device.
        # Gradients are the same in every process, so all of them skip together.
        if not math.isfinite(norm):
            return math.nan
        for group in self.optimizer.param_groups:
            group["lr"] = self.recipe.rate_at(progress, step)
        self.optimizer.step()
        for is_float, tensors in self._averaged.items():  # Counters are copied.
            get_ema_multi_avg_fn(self.recipe.ema_at(step) if is_float else 0.0)(*tensors, step)
        return loss

    def _find_gradients(self, batch: Batch, step: int, progress: float) -> Tensor:
        """Set the parameters' gradients, and return the last stage's loss."""
        self.optimizer.zero_grad()
        with autocast(self.precision, self.device):
            losses, own = self.module(batch, step, progress)
        loss, early = losses[-1], self.recipe.early * (1 - self.recipe.toward_end(progress)) ** 2
        (loss + early * losses.mean() + own).backward()
        return loss.detach()

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name).state_dict() for name in ("method", "average", "optimizer")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, saved in state.items():
            getattr(self, name).load_state_dict(saved)
