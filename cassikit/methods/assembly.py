"""Turning a spec into a method."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from cassikit.errors import CassiError, unknown
from cassikit.files.toml import validate
from cassikit.methods.adapters import PlainDenoiser, PlainReconstructor
from cassikit.methods.head_start import Watched
from cassikit.methods.method import Method
from cassikit.methods.spec import Spec
from cassikit.operators.wavelengths import FIELD_WAVELENGTHS
from cassikit.plugin.constructors import Factory, construct, options_model, traits
from cassikit.plugin.interfaces import Denoiser, Reconstructor
from cassikit.plugin.registry import get_registry

#: Classes that stand in for registered names, by section of the spec.
Classes = Mapping[str, Factory]


def factories(spec: Spec, classes: Classes) -> dict[str, Factory]:
    """The class behind each of the spec's components."""
    return {
        section: classes.get(section) or get_registry().get(section, component.name)
        for section, component in spec.components.items()
    }


def override(spec: Spec, options: Mapping[str, Any], classes: Classes) -> Spec:
    """Apply `--set`. A key needs its section, as in `denoiser.width`, only where it is ambiguous."""
    known = list(Spec.model_fields) + [
        f"{section}.{option}"
        for section, factory in factories(spec, classes).items()
        for option in options_model(factory, section).model_fields
    ]
    changes = {}
    for key, value in options.items():
        matches = [key] if key in known else [field for field in known if field.endswith(f".{key}")]
        if not matches:
            raise CassiError(f"--set: {unknown('field', key, known)}")
        if len(matches) > 1:
            raise CassiError(f"--set: {key!r} is ambiguous. Write {' or '.join(matches)}.")
        changes[matches[0]] = value
    return spec.updated(changes)


def complete(spec: Spec, classes: Classes) -> Spec:
    """Validate the options and fill in every default, so that the spec outlives changes to them."""
    data = spec.model_dump(exclude_none=True)
    data.setdefault("bands", len(FIELD_WAVELENGTHS))
    for section, factory in factories(spec, classes).items():
        component = spec.components[section]
        source = f"{spec.name}, {section} {component.name!r}"
        options = validate(options_model(factory, section), component.options, source)
        data[section] |= options.model_dump(mode="json")
        if stages := traits(factory).default_stages:
            data.setdefault("stages", stages)
        elif section == "network" and spec.stages:
            raise CassiError(f"{spec.name} has no stages. Leave out --stages.")
    return validate(Spec, data, spec.name)


def assemble(spec: Spec, classes: Classes) -> Method:
    """Build a method with fresh weights."""
    spec = complete(spec, classes)
    found = factories(spec, classes)

    def make(section: str, **offered: Any) -> Any:
        return construct(found[section], section, offered, spec.components[section].options)

    def make_denoiser(channels: int, stage: int = 0) -> nn.Module:
        module = make("denoiser", bands=channels, stage=stage)
        denoiser = module if isinstance(module, Denoiser) else PlainDenoiser(module, channels)
        return Watched(denoiser) if spec.head_start else denoiser

    if spec.network:
        module = make("network", bands=spec.bands, stages=spec.stages)
        return Method(spec, module if isinstance(module, Reconstructor) else PlainReconstructor(module))
    return Method(spec, make("framework", make_denoiser=make_denoiser, bands=spec.bands, stages=spec.stages))


def make_part(name: str, bands: int) -> nn.Module:
    """Make a registered part, for a component that lets its spec swap one.

    Args:
        name: the part's name.
        bands: the band count.

    Returns:
        A new module.
    """
    return get_registry().get("part", name)(bands)
