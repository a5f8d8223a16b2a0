"""From what a user names (a method, a pair, weights, or nothing) to a method."""

import logging
import os
import shlex
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import pydantic_core

from cassikit.errors import CassiError
from cassikit.files.toml import validate
from cassikit.methods.assembly import Classes, assemble, override
from cassikit.methods.method import Method
from cassikit.methods.spec import Spec
from cassikit.methods.weights import load_weights, read_header
from cassikit.operators.base import Operator
from cassikit.plugin.constructors import Factory, as_factory, name_of, traits
from cassikit.plugin.hooks import Download
from cassikit.plugin.registry import get_registry

logger = logging.getLogger(__name__)

Name = str | os.PathLike[str]


@dataclass(frozen=True)
class Selection:
    """The flags that pick a method. `options` holds `--set`. A class as `method` is an end-to-end network."""

    method: Name | Spec | Method | Factory | None = None
    framework: str | Factory | None = None
    denoiser: str | Factory | None = None
    stages: int | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    weights: Name | None = None

    def __post_init__(self) -> None:
        others = self.framework, self.denoiser, self.stages, self.options, self.weights
        if isinstance(self.method, Method) and any(others):
            raise CassiError(
                "`method` is built already, so it takes no framework, stages, options or weights."
            )

    @classmethod
    def of(cls, method: Name | Spec | Method | type | Selection) -> Selection:
        """The selection that one value makes: a name, a spec, a weights file, a class or a built method."""
        if isinstance(method, Selection):
            return method
        if not isinstance(method, str | os.PathLike | Spec | Method | type):
            raise CassiError(
                f"A {type(method).__name__} is no method. Give a name, or what ck.build returns."
            )
        is_weights = isinstance(method, str | os.PathLike) and Path(method).suffix == ".safetensors"
        return cls(weights=str(method)) if is_weights else cls(method)

    def load_for(self, operator: Operator, use: Hashable = None) -> Method:
        """The method that is named or, if none is, the most preferred one that fits this camera."""
        if any((self.method, self.framework, self.denoiser, self.weights)):
            return self.load(use)
        passed_over = []
        for spec in (spec for spec in method_specs() if spec.preference > 0):
            method = replace(self, method=spec).load(use)
            if reason := method.misfit(operator) or method.untrained_for(operator):
                passed_over.append(f"{spec.name} does not fit this camera: {reason}.")
                continue
            level = logging.WARNING if passed_over else logging.INFO
            logger.log(level, "%s", " ".join([*passed_over, f"Using the method {method.name}."]))
            return method
        raise CassiError(" ".join([*passed_over, "No installed method fits this camera. Name one."]))

    @property
    def classes(self) -> Classes:
        return {section: as_factory(value) for section, value in self._given().items() if callable(value)}

    def spec(self) -> Spec:
        """The spec asked for, holding only the fields that the user, the method or the weights set."""
        if isinstance(self.method, Method):
            return self.method.spec
        if self.weights is None:
            return self._adjusted(self._named_spec())
        stored = read_header(find_weights(self.weights)).spec
        asked = self._component_names()
        if self.method and "network" not in asked:
            asked = self._named_spec().component_names
        held = stored.component_names
        if not asked.items() <= held.items():
            raise CassiError(
                f"--weights {self.weights} is for {' + '.join(held.values())}, not "
                f"{' + '.join(asked.values())}. Give --weights alone: the file carries its own spec."
            )
        for section, name in held.items():
            if section not in self.classes and name not in get_registry().names(section):
                raise CassiError(
                    f"{self.weights} was trained with the {section} {name!r}, which no plugin offers. "
                    "Install its plugin, or pass the class: "
                    f"ck.load({section.replace('network', 'method')}={name}, weights={str(self.weights)!r})"
                )
        return self._adjusted(stored)

    def build(self, bands: int | None = None) -> Method:
        """The method on fresh, random weights. One that is built already stays as it is."""
        if isinstance(self.method, Method):
            return self.method
        spec = self.spec()
        if spec.stages is None and (shipped := shipped_weights(Spec.model_validate(spec.component_names))):
            spec = spec.updated({"stages": read_header(shipped).spec.stages})
        return assemble(spec.updated({"bands": bands}, "--bands") if bands else spec, self.classes)

    def load(self, use: Hashable = None) -> Method:
        """The method with its weights, ready to run. Calls that name one `use` share a shipped method."""
        if isinstance(self.method, Method):
            return self.method
        spec = self.spec()
        path = find_weights(self.weights) if self.weights else shipped_weights(spec)
        if path is None:
            method = assemble(spec, self.classes)
            if method.learned:
                raise CassiError(
                    f"{spec.name} has no trained weights with these settings. Give --weights FILE, or "
                    f"train some:\n  cassikit train {self.flags()} --data DIR --val DIR --out RUN --minutes 5"
                )
            return method.eval()
        if self.weights:
            return _loaded(spec, path, self.classes)
        spec = read_header(path).spec.updated(spec.labels())
        if use is None or self.classes:
            return _loaded(spec, path, self.classes)
        return _shared(spec.model_dump_json(), path, path.stat().st_mtime_ns, use)

    def flags(self) -> str:
        """This selection as it is typed on the command line."""
        parts = self._component_names()
        method = (
            self.method.name if isinstance(self.method, Spec | Method) else parts.pop("network", self.method)
        )
        named = {"method": method, **parts, "stages": self.stages, "weights": self.weights}
        words = [word for flag, value in named.items() if value for word in (f"--{flag}", str(value))]
        for key, value in self.options.items():
            words += [
                "--set",
                f"{key}={value if isinstance(value, str) else pydantic_core.to_json(value).decode()}",
            ]
        return shlex.join(words)

    def _adjusted(self, spec: Spec) -> Spec:
        spec = spec if self.stages is None else spec.updated({"stages": self.stages}, "--stages")
        return override(spec, self.options, self.classes)

    def _given(self) -> dict[str, str | Factory]:
        network = self.method if callable(self.method) and not isinstance(self.method, Method) else None
        given = {"framework": self.framework, "denoiser": self.denoiser, "network": network}
        return {section: value for section, value in given.items() if value}

    def _component_names(self) -> dict[str, str]:
        return {section: name_of(value) for section, value in self._given().items()}

    def _named_spec(self) -> Spec:
        names = self._component_names()
        if self.method and (self.framework or self.denoiser):
            raise CassiError("Give either --method, or --framework with --denoiser, not both.")
        if isinstance(self.method, str | os.PathLike | Spec | Method):
            return method_spec(self.method)
        if names and not self.classes:
            for section, name in names.items():
                get_registry().entry(section, name)
            for spec in method_specs():
                if names.items() <= spec.component_names.items():
                    return spec
        if list(names) == ["denoiser"]:
            names = {**_host(), **names}
        if len(names) < 2 and not self.method:
            raise CassiError("Name a method: give --method, or --framework with --denoiser, or --weights.")
        return validate(Spec, {"name": "-".join(names.values()), **names}, "--framework and --denoiser")


def _loaded(spec: Spec, path: Path, classes: Classes) -> Method:
    method = assemble(spec, classes)
    load_weights(method, path)
    return method.eval()


@lru_cache(2)
def _shared(spec: str, path: Path, modified: int, use: Hashable) -> Method:
    return _loaded(Spec.model_validate_json(spec), path, {})


def _host() -> dict[str, str]:
    """The framework for a denoiser that is given alone, if one is installed."""
    for name, entry in get_registry().entries["framework"].items():
        if traits(entry.value).hosts_denoisers:
            return {"framework": name}
    return {}


def method_spec(method: Name | Spec | Method) -> Spec:
    """The spec of a registered method, of a TOML file, or of a method that is built already."""
    if isinstance(method, Spec | Method):
        return method if isinstance(method, Spec) else method.spec
    if not isinstance(method, str) or method.lower().endswith(".toml"):
        return Spec.read(Path(method))
    return Spec.read(get_registry().get("method", method)).updated({"name": method})


def method_specs() -> list[Spec]:
    """Every registered method whose spec can be read, the most preferred first."""
    specs = []
    for name in get_registry().names("method"):
        try:
            specs.append(method_spec(name))
        except CassiError:
            continue
    return sorted(specs, key=lambda spec: -spec.preference)


def find_weights(weights: Name) -> Path:
    """The file behind a registered name or a path."""
    path = Path(weights)
    if weights not in get_registry().names("weights") and (
        path.suffix or len(path.parts) > 1 or path.exists()
    ):
        path = path / "weights.safetensors" if path.is_dir() else path
        if not path.is_file():
            raise CassiError(f"--weights {path}: no such file. Check the path.")
        return path
    found = get_registry().get("weights", str(weights))
    return found.fetch() if isinstance(found, Download) else found


def shipped_weights(spec: Spec) -> Path | None:
    """The best installed weights that agree with every field that the spec sets."""
    wanted = spec.settings().items()
    for entry in get_registry().entries["weights"].values():
        if isinstance(entry.value, Path) and wanted <= read_header(entry.value).spec.settings().items():
            return entry.value
    return None


def build(
    method: Name | Spec | Factory | None = None,
    *,
    framework: str | Factory | None = None,
    denoiser: str | Factory | None = None,
    stages: int | None = None,
    bands: int | None = None,
    options: Mapping[str, Any] | None = None,
) -> Method:
    """Assemble a method on random weights.

    Args:
        method: a registered name, a spec file, a `Spec`, or the class of an end-to-end network.
        framework: a registered framework or a class, in place of `method`.
        denoiser: a registered denoiser, a class, or a module to copy for each stage.
        stages: the stage count. By default that of the shipped weights, or the framework's own.
        bands: the band count that it is built for. By default 28.
        options: spec fields to override, as `--set` does.

    Returns:
        A torch module, called as `model(y, operator)`.

    Raises:
        CassiError: if a name or a field is unknown.

    Examples:
        >>> build(framework="pgduf", denoiser="dst", stages=5, options={"dense_block": False}).spec.stages
        5
    """
    return Selection(method, framework, denoiser, stages, options or {}).build(bands)


def load(
    method: Name | Spec | type | None = None,
    *,
    framework: str | Factory | None = None,
    denoiser: str | Factory | None = None,
    stages: int | None = None,
    options: Mapping[str, Any] | None = None,
    weights: Name | None = None,
) -> Method:
    """Load a trained method.

    Weights that were trained with a class of your own need it again, as `method`, `framework` or `denoiser`.

    Args:
        method: a registered name, a spec, or a weights file.
        framework: a registered framework or a class, in place of `method`.
        denoiser: a registered denoiser or a class, to go in that framework.
        stages: the stage count. By default that of the shipped weights, or the framework's own.
        options: spec fields to override, as `--set` does.
        weights: registered weights, a weights file or a run's folder. They carry their own spec.

    Returns:
        A torch module in evaluation mode, called as `model(y, operator)`.

    Raises:
        CassiError: if no weights fit these settings.

    Examples:
        >>> load("default").spec.stages
        12
    """
    if method and not weights and (named := Selection.of(method)).weights:
        method, weights = None, named.weights
    return Selection(method, framework, denoiser, stages, options or {}, weights).load()
