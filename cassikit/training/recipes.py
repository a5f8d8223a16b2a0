"""Recipes: the optimiser, schedule, loss and patches of a training run, as TOML files."""

import math
import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from cassikit.errors import CassiError, unknown
from cassikit.files.toml import read_toml, validate
from cassikit.losses import Loss
from cassikit.plugin.registry import get_registry

BUILT_IN = {name: Path(__file__).with_name(f"{name}.toml") for name in ("fast", "gpu", "paper")}
Share = Annotated[float, Field(ge=0, le=1)]
BatchSize = Annotated[int, Field(ge=1, le=1024)]


class Recipe(BaseModel):
    """How to train. `fast.toml` explains the fields. The schedule runs on `progress`, from 0 to 1.

    Attributes:
        hold: whether this is a leg of a longer run. The rate and `early` stay level, and nothing finishes.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    version: Literal[1] = 1
    name: str
    minutes: PositiveFloat | None = None
    steps: PositiveInt | None = None
    optimizer: Literal["adam", "soap"]
    rate: PositiveFloat
    tuning: PositiveFloat = 1
    warmup: Annotated[float, Field(ge=0, lt=1)]
    decay: Literal["cosine", "linear"]
    ema: Annotated[float, Field(ge=0, lt=1)]
    clip: PositiveFloat
    loss: str
    early: NonNegativeFloat
    patch: Annotated[int, Field(ge=8, le=4096)]
    aspect: Annotated[float, Field(ge=1, le=16)] = 1
    batch: BatchSize
    gpu_batch: BatchSize | None = None
    varied: bool
    wrap: Share
    finish: Share
    grow: Share = 0
    fast_options: bool = False
    hold: bool = False
    held: dict[str, Any] = {}

    @classmethod
    def read(cls, recipe: str | os.PathLike[str]) -> Self:
        """A built-in recipe by its name, or a file."""
        path = recipe_file(recipe)
        return validate(cls, {"name": path.stem} | read_toml(path, "recipe"), str(path))

    def toward_end(self, progress: float) -> float:
        """How near the end of training is, from 0 to 1. A held leg comes no nearer."""
        return 0.0 if self.hold else progress

    def rate_at(self, progress: float, step: int) -> float:
        # The first steps warm up too, in case a short budget leaves the optimiser no time to settle.
        rise = min(1.0, (progress + 1e-6) / (self.warmup or 1e-6), (step + 1) / 10)
        after = max(0.0, self.toward_end(progress) - self.warmup) / (1 - self.warmup)
        fall = (1 + math.cos(math.pi * after)) / 2 if self.decay == "cosine" else 1 - after
        return self.rate * rise * max(fall, 0.005)

    def stages_at(self, progress: float, stages: int) -> int:
        share = 0.25 + 0.75 * progress / self.grow if progress < self.grow else 1
        return math.floor(share * (stages - 1)) + 1

    def ema_at(self, step: int) -> float:
        """The decay of the moving average, which starts short so that it forgets the first weights."""
        return min(self.ema, (1 + step) / (10 + step))


def recipe_file(recipe: str | os.PathLike[str]) -> Path:
    if Path(recipe).suffix.lower() == ".toml":
        return Path(recipe)
    if recipe not in BUILT_IN:
        raise CassiError(f"{unknown('recipe', str(recipe), BUILT_IN)} A recipe of your own is a .toml file.")
    return BUILT_IN[str(recipe)]


def named_loss(text: str) -> Loss:
    """A registered loss, or a weighted sum of them such as `l1 + 0.1 * sam`."""
    terms = []
    for term in text.split("+"):
        factor, _, name = term.rpartition("*")
        try:
            weight = float(factor or 1)
        except ValueError:
            raise CassiError(f"Cannot read the loss {text!r}. Write it as 'l1 + 0.1 * sam'.") from None
        terms.append((weight, get_registry().get("loss", name.strip())))
    return lambda estimate, truth: torch.stack([k * loss(estimate, truth).mean() for k, loss in terms]).sum()
