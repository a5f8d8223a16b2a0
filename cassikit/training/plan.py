"""From what the user asked for to a run's recipe and budget."""

import math
import os
from dataclasses import dataclass
from functools import cached_property

import torch

from cassikit.errors import CassiError
from cassikit.files.toml import validate
from cassikit.losses import Loss
from cassikit.methods.card import Card
from cassikit.methods.method import Method
from cassikit.plugin.constructors import name_of
from cassikit.training.recipes import BUILT_IN, Recipe, named_loss


@dataclass
class Plan:
    """A recipe's name or file, a budget, and changes to the recipe. Training ends at the first limit."""

    recipe: str | os.PathLike[str] = "fast"
    minutes: float | None = None
    steps: int | None = None
    hold: bool = False
    rate: float | None = None
    batch: int | None = None
    patch: int | None = None
    loss: str | Loss | None = None

    def __post_init__(self) -> None:
        if any(limit is not None and not 0 < limit < math.inf for limit in (self.minutes, self.steps)):
            raise CassiError("--minutes and --steps must be more than 0.")
        if self.minutes is None and self.steps is None:
            self.minutes, self.steps = self.base.minutes, self.base.steps
        if self.minutes is None and self.steps is None:
            raise CassiError(f"{self.recipe} gives no budget. Add minutes = 5, or give --minutes.")
        self.loss_for(self.base if callable(self.loss) else self._changed(self.base.model_dump()))

    @cached_property
    def base(self) -> Recipe:
        """The recipe as its file gives it."""
        return Recipe.read(self.recipe)

    @property
    def changes(self) -> dict[str, object]:
        loss = self.loss and name_of(self.loss)
        return {"rate": self.rate, "batch": self.batch, "patch": self.patch, "hold": self.hold, "loss": loss}

    def setup(self) -> dict[str, object]:
        """What tells this plan from another."""
        recipe = self.recipe if self.recipe in BUILT_IN else self.base.model_dump()
        return {**self.changes, "recipe": recipe, "budget": [self.minutes, self.steps]}

    @property
    def validations(self) -> int:
        """How often to validate: about every half minute, from once to 20 times."""
        wanted = min((self.steps or math.inf) / 100, (self.minutes or math.inf) * 2)
        return max(1, min(20, int(wanted)))

    def progress(self, step: int, seconds: float) -> float:
        return min(1.0, max(step / (self.steps or math.inf), seconds / 60 / (self.minutes or math.inf)))

    def recipe_for(self, start: Method, device: torch.device) -> Recipe:
        """The recipe for training this method here.

        A leg that follows a held one keeps its settings, unless the user's own file gives them.
        """
        fields, earlier = self.base.model_dump(), start.card.get("recipe", {})
        fine_tuning, follows = start.weights_sha256 is not None, earlier.get("hold")
        if follows and earlier["name"] == self.recipe:
            fields |= earlier
        elif self.hold or follows:
            fields |= self.base.held
        elif fine_tuning:
            fields["rate"] *= self.base.tuning
        if self.base.gpu_batch and device.type == "cuda":
            fields["batch"] = self.base.gpu_batch
        if fine_tuning:
            fields["grow"] = 0
        return self._changed(fields)

    def loss_for(self, recipe: Recipe) -> Loss:
        return self.loss if callable(self.loss) else named_loss(recipe.loss)

    def _changed(self, fields: dict[str, object]) -> Recipe:
        changes = {name: value for name, value in self.changes.items() if value is not None}
        return validate(Recipe, fields | changes, "train")


def steps_before(card: Card | None) -> int:
    """The steps of the held legs that led to these weights."""
    if not card or not card.get("recipe", {}).get("hold"):
        return 0
    return card["step"] + steps_before(card.get("started_from"))
