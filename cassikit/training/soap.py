"""SOAP: Adam in the eigenbasis of Shampoo's preconditioner (Vyas et al., arXiv 2409.11321)."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from cassikit.operators.solvers import as_float64

# A longer axis is not rotated, since its eigenvectors would cost more than they gain.
LONGEST_AXIS = 320


class Soap(torch.optim.Optimizer):
    """A weight is a tensor of outputs × inputs × taps, with one basis per axis.

    Weights of one shape are stacked and updated together, since these networks have hundreds of small ones.

    Args:
        refresh: the steps between updates of the bases.
    """

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        lr: float,
        betas: tuple[float, float] = (0.9, 0.98),
        weight_decay: float = 0.01,
        refresh: int = 20,
    ) -> None:
        by_shape = defaultdict(list)
        for parameter in parameters:
            by_shape[parameter.shape].append(parameter)
        defaults = {"lr": lr, "betas": betas, "weight_decay": weight_decay, "refresh": refresh, "step": 0}
        super().__init__([{"params": group} for group in by_shape.values()], defaults)

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = group["params"]
            grads = torch.stack([torch.zeros_like(w) if w.grad is None else w.grad for w in weights])
            is_matrix = weights[0].squeeze().ndim > 1
            shape = (*grads.shape[:3], -1) if is_matrix else (len(grads), -1)
            update = _update(grads.reshape(shape), self.state[weights[0]], group, is_matrix)
            if is_matrix:
                torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_add_(weights, update.reshape(grads.shape).unbind(), alpha=-group["lr"])


def _update(grads: Tensor, state: dict[str, Any], group: dict[str, Any], is_matrix: bool) -> Tensor:
    """The step direction for a stack of weights."""
    group["step"] += 1
    step, (beta1, beta2) = group["step"], group["betas"]
    if not state:
        axes = [axis for axis in (1, 2, 3) if is_matrix and 1 < grads.shape[axis] <= LONGEST_AXIS]
        eyes = {axis: torch.diag_embed(grads.new_ones(len(grads), grads.shape[axis])) for axis in axes}
        covariances = {axis: torch.zeros_like(eye) for axis, eye in eyes.items()}
        state.update(mean=torch.zeros_like(grads), square=torch.zeros_like(grads))
        state.update(bases=eyes, covariances=covariances)
    bases = state["bases"]

    if step < group["refresh"] or step % 2 == 0:
        for axis, covariance in state["covariances"].items():
            rows = grads.movedim(axis, 1).flatten(2)
            covariance.baddbmm_(rows, rows.mT, beta=beta2, alpha=1 - beta2)
    if bases and (step in (1, 2, 4, 8) or step % group["refresh"] == 0):
        mean = _rotate(state["mean"], bases, back=True)
        for axis, covariance in state["covariances"].items():
            # In ascending order of eigenvalue, so that each running square stays with its direction.
            scale = covariance.abs().amax((1, 2), keepdim=True).clamp_min(1e-30)
            ridge = 1e-6 * torch.diag_embed(covariance.new_ones(covariance.shape[1]))
            vectors = torch.linalg.eigh(as_float64(covariance / scale + ridge))[1]
            bases[axis] = vectors.to(grads.dtype).to(grads.device).contiguous()
        state["mean"] = _rotate(mean, bases).contiguous()

    rotated = _rotate(grads, bases)
    state["mean"].lerp_(rotated, 1 - beta1)
    state["square"].mul_(beta2).addcmul_(rotated, rotated, value=1 - beta2)
    spread = (state["square"] / (1 - beta2**step)).sqrt_().add_(1e-10).mul_(1 - beta1**step)
    return _rotate((state["mean"] / spread).clamp_(-3, 3), bases, back=True)


def _rotate(stack: Tensor, bases: dict[int, Tensor], back: bool = False) -> Tensor:
    """Each product moves its axis from first to last, so the order comes round with no copying."""
    shape = stack.shape
    for axis in (1, 2, 3) if bases else ():
        stack = stack.reshape(shape[0], shape[axis], -1).mT
        if axis in bases:
            stack = torch.bmm(stack, bases[axis].mT if back else bases[axis])
    return stack.reshape(shape)
