"""Experiment files: which methods to train, for how long, and on what."""

import fnmatch
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

from cassikit.errors import CassiError, unknown
from cassikit.files.sources import path_of
from cassikit.files.toml import read_toml, validate
from cassikit.methods.assembly import complete
from cassikit.methods.selection import Selection
from cassikit.methods.spec import SECTIONS
from cassikit.plugin.registry import get_registry
from cassikit.training.plan import Plan

Seeds = Annotated[list[Annotated[int, Field(ge=0, lt=2**32)]], Field(min_length=1)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Variant(_Strict):
    """One row of the leaderboard. `recipe`, `loss` and `seeds` replace the experiment's.

    Attributes:
        share: the part of the experiment's budget that it trains for.
    """

    label: str = ""
    method: str | None = None
    framework: str | None = None
    denoiser: str | None = None
    stages: int | None = None
    set: dict[str, Any] = {}
    recipe: str | None = None
    loss: str | None = None
    seeds: Seeds | None = None
    share: Annotated[float, Field(gt=0, le=1)] = 1

    @property
    def selection(self) -> Selection:
        return Selection(self.method, self.framework, self.denoiser, self.stages, _flat(self.set))


class Experiment(_Strict):
    """The fields from `data` on are the flags of the same names.

    Attributes:
        all_learned: add every registered method that has weights to learn.
        skip: patterns of names, such as `mst-*`, that `all_learned` leaves out.
        head_start: set that spec field for every framework with weights, unless its variant sets it.
        baseline: the label that the others are measured against.
        test: the scenes that the trained methods are scored on. `bin`, `scenes` and `crop` apply to them.
    """

    version: Literal[1] = 1
    description: str = ""
    methods: list[str] = []
    variants: list[Variant] = []
    all_learned: bool = False
    skip: list[str] = []
    head_start: bool = False
    baseline: str | None = None
    seeds: Seeds = [0]
    test: str | None = None

    data: str | None = None
    val: str | None = None
    minutes: PositiveFloat | None = None
    steps: PositiveInt | None = None
    recipe: str = "fast"
    loss: str | None = None
    batch: PositiveInt | None = None
    patch: PositiveInt | None = None
    bin: PositiveInt | None = None
    scenes: PositiveInt | None = None
    scale: PositiveFloat | None = None
    crop: bool = False
    mask: str | None = None
    camera: str | None = None
    bands: int | None = None
    step: float | None = None
    direction: str | None = None
    wavelengths: str | list[float] | None = None
    noise: str | None = None
    metric: str = "float"

    @classmethod
    def read(cls, path: Path, changes: dict[str, Any]) -> Self:
        """Paths in the file count from its folder. `changes` replace its fields, and a budget its budget."""
        fields = read_toml(path, "experiment")
        variants = fields.get("variants")
        for table in (fields, *(variants if isinstance(variants, list) else [])):
            for key in ("data", "val", "test", "mask", "camera", "wavelengths", "method", "recipe"):
                if isinstance(table, dict) and isinstance(value := table.get(key), str):
                    beside = path_of(path.parent / value)
                    if (
                        beside
                        and beside.exists()
                        and (key not in ("method", "recipe") or value.endswith(".toml"))
                    ):
                        table[key] = str(path.parent / value)
        if {"minutes", "steps"} & changes.keys():
            fields |= {"minutes": None, "steps": None}
        changes = {key: str(value) if isinstance(value, Path) else value for key, value in changes.items()}
        experiment = validate(cls, fields | changes, str(path))
        if experiment.minutes is None and experiment.steps is None:
            raise CassiError(f"{path} gives no budget. Add minutes = 5, or give --minutes.")
        return experiment

    def budget(self, share: float = 1) -> dict[str, float]:
        """That share of the minutes and the steps, of those that are given."""
        limits = {
            "minutes": self.minutes and self.minutes * share,
            "steps": self.steps and max(1, round(self.steps * share)),
        }
        return {unit: limit for unit, limit in limits.items() if limit}

    def plan(self, variant: Variant) -> Plan:
        """How a variant is trained."""
        budget: dict[str, Any] = self.budget(variant.share)
        recipe, loss = variant.recipe or self.recipe, variant.loss or self.loss
        return Plan(recipe, **budget, batch=self.batch, patch=self.patch, loss=loss)

    def selection(self, variant: Variant) -> Selection:
        """The method that a variant trains."""
        selection = variant.selection
        spec = selection.spec()
        if self.head_start and spec.framework and spec.head_start is None:
            return replace(selection, options={**selection.options, "head_start": True})
        return selection

    def lineup(self) -> list[Variant]:
        """Every variant, with its label. A wrong name or field is refused here, before any training."""
        variants = [Variant(method=name) for name in self.methods] + self.variants
        variants = [v.model_copy(update={"label": v.label or v.selection.spec().name}) for v in variants]
        for variant in variants:
            complete(variant.selection.spec(), {})
            self.plan(variant)
        if self.all_learned:
            named = [variant.label for variant in variants]
            variants += [Variant(label=name, method=name) for name in self._learned() if name not in named]
        labels = Counter(variant.label for variant in variants)
        if not labels:
            raise CassiError(
                "The experiment names no method. Add methods, [[variants]] or all_learned = true."
            )
        if repeated := [label for label, count in labels.items() if count > 1]:
            raise CassiError(f"Two variants are called {repeated[0]!r}. Give each its own label.")
        if self.baseline is not None and self.baseline not in labels:
            raise unknown("baseline", self.baseline, labels)
        return variants

    def _learned(self) -> list[str]:
        """Where two names stand for one spec, the first is kept."""
        names, seen = [], []
        for name in get_registry().names("method"):
            if any(fnmatch.fnmatchcase(name, pattern) for pattern in self.skip):
                continue
            try:
                method = Selection(name).build()
            except Exception:  # Training it will fail too, and the leaderboard will say why.
                names.append(name)
            else:
                if method.learned and method.spec.settings() not in seen:
                    names.append(name)
                    seen.append(method.spec.settings())
        return names


def _flat(options: dict[str, Any]) -> dict[str, Any]:
    """TOML reads `denoiser.width = 8` as a table within a table."""
    flat: dict[str, Any] = {}
    for key, value in options.items():
        nested = key in SECTIONS and isinstance(value, dict)
        flat |= {f"{key}.{option}": setting for option, setting in value.items()} if nested else {key: value}
    return flat
