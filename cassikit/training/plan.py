"""From what the user asked for to a run's recipe and budget."""

import math
from dataclasses import dataclass

import torch

from cassikit.errors import CassiError, unknown
from cassikit.files.toml import validate
from cassikit.methods.card import Card
from cassikit.methods.method import Method
from cassikit.training.recipes import RECIPES, Recipe

DEFAULT_MINUTES = 5
PAPER_STEPS = 200 * 5000
FINE_TUNING_RATE = 0.3
GPU_BATCH = 32
#: A held leg is part of a long run, which wants a lower rate, a longer average and less of the early loss.
HELD = {"rate": 1e-3, "ema": 0.999, "early": 0.25}


@dataclass
class Plan:
    """A recipe by name, a budget, and changes to the recipe. Training ends at whichever limit comes first."""

    recipe: str = "fast"
    minutes: float | None = None
    steps: int | None = None
    hold: bool = False
    rate: float | None = None
    batch: int | None = None
    patch: int | None = None

    def __post_init__(self) -> None:
        if self.recipe not in RECIPES:
            raise unknown("recipe", self.recipe, RECIPES)
        if any(limit is not None and not 0 < limit < math.inf for limit in (self.minutes, self.steps)):
            raise CassiError("--minutes and --steps must be more than 0.")
        if self.minutes is None and self.steps is None:
            self.steps, self.minutes = (
                (PAPER_STEPS, None) if self.recipe == "paper" else (None, DEFAULT_MINUTES)
            )

    @property
    def changes(self) -> dict[str, object]:
        return {"rate": self.rate, "batch": self.batch, "patch": self.patch, "hold": self.hold}

    @property
    def validations(self) -> int:
        """How often to validate: about every half minute, from once to 20 times."""
        wanted = min((self.steps or math.inf) / 100, (self.minutes or math.inf) * 2)
        return max(1, min(20, int(wanted)))

    def progress(self, step: int, seconds: float) -> float:
        return min(1.0, max(step / (self.steps or math.inf), seconds / 60 / (self.minutes or math.inf)))

    def recipe_for(self, start: Method, device: torch.device) -> Recipe:
        """The recipe for training this method here. A leg that follows a held one keeps its settings."""
        fields, earlier = RECIPES[self.recipe].model_dump(), start.card.get("recipe", {})
        fine_tuning = start.weights_sha256 is not None
        if earlier.get("hold") and earlier["name"] == self.recipe:
            fields = dict(earlier)
        elif self.recipe == "fast":
            if self.hold:
                fields |= HELD
            elif fine_tuning:
                fields["rate"] *= FINE_TUNING_RATE
        if self.recipe == "fast" and device.type == "cuda":
            fields["batch"] = GPU_BATCH
        if fine_tuning:
            fields["grow"] = 0
        changes = {name: value for name, value in self.changes.items() if value is not None}
        return validate(Recipe, fields | changes, "train")


def steps_before(card: Card | None) -> int:
    """The steps of the held legs that led to these weights."""
    if not card or not card.get("recipe", {}).get("hold"):
        return 0
    return card["step"] + steps_before(card.get("started_from"))
