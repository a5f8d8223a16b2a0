"""Recipes: the optimiser, schedule, loss and patches of a training run."""

import math
from typing import Annotated, Any, Literal

import torch
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat
from torch import Tensor


class _SumOfSquares(torch.autograd.Function):
    """Along the last axis, with one pass over the errors in each direction."""

    @staticmethod
    def forward(ctx: Any, errors: Tensor) -> Tensor:
        ctx.save_for_backward(errors)
        return torch.linalg.vector_norm(errors, dim=-1).square()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return ctx.saved_tensors[0] * (2 * grad[..., None])


class Recipe(BaseModel):
    """How to train. The schedule runs on `progress`, from 0 to 1, so it fits any budget.

    Attributes:
        warmup: the share of the budget over which the rate rises.
        early: the first weight of a loss on every stage, which fades to 0.
        patch: the side of a square patch.
        varied: whether to rescale, mix and recolour patches, add generated scenes, and favour detail.
        wrap: the share of batches whose dispersion wraps round the patch. The others are half as high
            and twice as wide, and teach the frame's edges.
        grow: the share of the budget over which the stages that run rise from a quarter to all, in a
            network whose stages share their weights.
        finish: the last share of the budget, in which a batch is one large patch, for layers that pool
            over the image.
        hold: whether this is a leg of a longer run. The rate and `early` stay level, and nothing finishes.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    name: str
    optimizer: Literal["adam", "soap"]
    rate: PositiveFloat
    warmup: float
    decay: Literal["cosine", "linear"]
    ema: float
    clip: float
    loss: Literal["charbonnier", "rmse"]
    early: float
    patch: Annotated[int, Field(ge=8, le=4096)]
    batch: Annotated[int, Field(ge=1, le=1024)]
    varied: bool
    wrap: float
    finish: float
    grow: float = 0
    hold: bool = False

    def toward_end(self, progress: float) -> float:
        """How near the end of training is, from 0 to 1. A held leg comes no nearer."""
        return 0.0 if self.hold else progress

    def rate_at(self, progress: float, step: int) -> float:
        # The first steps warm up too, in case a short budget leaves the optimiser no time to settle.
        rise = min(1.0, (progress + 1e-6) / self.warmup, (step + 1) / 10)
        after = max(0.0, self.toward_end(progress) - self.warmup) / (1 - self.warmup)
        fall = (1 + math.cos(math.pi * after)) / 2 if self.decay == "cosine" else 1 - after
        return self.rate * rise * max(fall, 0.005)

    def stages_at(self, progress: float, stages: int) -> int:
        share = 0.25 + 0.75 * progress / self.grow if progress < self.grow else 1
        return math.floor(share * (stages - 1)) + 1

    def ema_at(self, step: int) -> float:
        """The decay of the moving average, which starts short so that it forgets the first weights."""
        return min(self.ema, (1 + step) / (10 + step))

    def error(self, estimate: Tensor, truth: Tensor) -> Tensor:
        errors = (estimate.float() - truth).flatten(1)
        if self.loss == "rmse":
            return torch.sqrt(_SumOfSquares.apply(errors) / errors.shape[1] + 1e-6).mean()
        return torch.sqrt(errors.square() + 1e-6).mean()


RECIPES = {
    "paper": Recipe(
        name="paper",
        optimizer="adam",
        rate=2e-4,
        warmup=1 / 200,
        decay="cosine",
        ema=0.999,
        clip=0.2,
        loss="charbonnier",
        early=0,
        patch=256,
        batch=1,
        varied=False,
        wrap=0,
        finish=0,
    ),
    "fast": Recipe(
        name="fast",
        optimizer="soap",
        rate=2e-3,
        warmup=0.02,
        decay="linear",
        ema=0.995,
        clip=0.5,
        loss="rmse",
        early=1,
        patch=64,
        batch=2,
        varied=True,
        wrap=0.7,
        finish=0.08,
        grow=0.85,
    ),
}
