"""From what a user names to the rows of a benchmark."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from cassikit.errors import CassiError
from cassikit.methods.assembly import Classes, Factory, factories
from cassikit.methods.method import Method
from cassikit.methods.selection import Name, Selection
from cassikit.methods.spec import Spec
from cassikit.plugin.constructors import default_options

type OneOrMore[T] = T | list[T] | tuple[T, ...] | None
AnyMethod = Name | Spec | Selection | Method


@dataclass(frozen=True)
class Candidate:
    """A row to be: a method still to load, one that is ready, or a folder of cubes made elsewhere."""

    label: str
    source: Selection | Path


def listed(value: OneOrMore[Any]) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def gather(
    methods: Iterable[AnyMethod],
    frameworks: Sequence[str | Factory | None],
    denoisers: Sequence[str | Factory | None],
    weights: list[Name],
    cubes: list[Name],
    stages: int | None,
    options: Mapping[str, Any],
) -> list[Candidate]:
    """Every method, every pair of a framework and a denoiser, every weights file and every folder.

    A wrong name or field is refused here, before any work.
    """
    sources = [Selection.of(method) for method in methods]
    if frameworks or denoisers:
        pairs = product(frameworks or [None], denoisers or [None])
        sources += [Selection(framework=framework, denoiser=denoiser) for framework, denoiser in pairs]
    sources = _with_weights(sources, weights)
    sources = _adjusted(sources, stages, options)
    folders = [Path(folder) for folder in cubes]
    names = [source.spec().name for source in sources]
    names += [folder.resolve().name for folder in folders]
    rows: list[Selection | Path] = [*sources, *folders]
    return [Candidate(label, row) for label, row in zip(_unique(names, rows), rows, strict=True)]


def departures(spec: Spec, classes: Classes) -> dict[str, Any]:
    """The stage count, and the fields of a complete spec that differ from their component's defaults."""
    found: dict[str, Any] = {"stages": spec.stages} if spec.stages else {}
    if spec.scaling != Spec.model_fields["scaling"].default:
        found["scaling"] = spec.scaling
    if spec.head_start:
        found["head_start"] = True
    for section, component in spec.components.items():
        try:
            defaults = default_options(factories(spec, classes)[section], section)
        except CassiError:  # A ready method's class need not be registered, and then all its options show.
            defaults = {}
        found |= {
            f"{section}.{key}": value
            for key, value in component.options.items()
            if key not in defaults or defaults[key] != value
        }
    return found


def _with_weights(sources: list[Selection], weights: list[Name]) -> list[Selection]:
    """Weights go to the named method that they are for, or else make a row of their own."""

    def parts(selection: Selection) -> list[str]:
        return list(selection.spec().component_names.values())

    rows: list[list[Selection]] = [[] for _ in sources]
    alone: list[Selection] = []
    for name in weights:
        for source, row in zip(sources, rows, strict=True):
            if not isinstance(source.method, Method) and not source.weights:
                candidate = replace(source, weights=name)
                try:
                    fits = parts(candidate) == parts(source)
                except CassiError:
                    fits = False
                if fits:
                    row.append(candidate)
                    break
        else:
            alone.append(Selection(weights=name))
    return [entry for source, row in zip(sources, rows, strict=True) for entry in row or [source]] + alone


def _adjusted(sources: list[Selection], stages: int | None, options: Mapping[str, Any]) -> list[Selection]:
    """`--stages` goes to every method, and each `--set` to those that have its field."""
    sources = [
        replace(source, stages=stages)
        if stages is not None and not isinstance(source.method, Method)
        else source
        for source in sources
    ]
    for key, value in options.items():
        refusals, taken = [], False
        for index, source in enumerate(sources):
            if not isinstance(source.method, Method):
                candidate = replace(source, options={**source.options, key: value})
                try:
                    candidate.spec()
                except CassiError as error:
                    refusals.append(error)
                else:
                    sources[index], taken = candidate, True
        if not taken:
            raise refusals[0] if refusals else CassiError(f"--set {key} needs a method. Give --method.")
    return sources


def _unique(names: list[str], sources: list[Selection | Path]) -> list[str]:
    """Rows of one name are told apart by their files, or else by number."""
    labels, seen = [], Counter[str]()
    for name, source in zip(names, sources, strict=True):
        origin = (source.weights or source.method) if isinstance(source, Selection) else source
        if names.count(name) > 1 and isinstance(origin, str | os.PathLike) and str(origin) != name:
            name = f"{name} ({origin})"
        seen[name] += 1
        labels.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return labels
