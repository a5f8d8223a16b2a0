"""The contract of a component's constructor. This is the one place where it is read.

Its first positional arguments take what its kind is offered, in order. Its other arguments are its spec
fields: their defaults fill a spec in, and the annotations of keyword-only ones validate it.
"""

import copy
import re
from annotationlib import Format
from collections.abc import Callable, Mapping
from functools import cache
from inspect import Parameter, signature
from typing import Any

from pydantic import BaseModel, ConfigDict, create_model
from torch import nn

from cassikit.plugin.interfaces import Traits

Factory = Callable[..., Any]

OFFERED = {"framework": ("make_denoiser", "bands", "stages"), "denoiser": ("bands",), "network": ("bands",)}
#: What other people's networks call the channel counts of their input and output.
INPUTS = re.compile(r"(n_|num_)?in(put)?_?(ch|chans?|channels?|nc|c)|(n|num)_channels")
OUTPUTS = re.compile(r"(n_|num_)?out(put)?_?(ch|chans?|channels?|nc|c)|(n_|num_)?classes")


def as_factory(component: Factory) -> Factory:
    """A class or function as it is. For a module that is built already, a function that copies it."""
    return (lambda: copy.deepcopy(component)) if isinstance(component, nn.Module) else component


def name_of(component: object) -> str:
    """A name as it is, or that of a class, a function or an instance's class."""
    return (
        component if isinstance(component, str) else getattr(component, "__name__", type(component).__name__)
    )


def parameters_of(function: Factory) -> Mapping[str, Parameter]:
    """Its annotations may use names that are imported for type checkers alone."""
    return signature(function, annotation_format=Format.FORWARDREF).parameters


def construct(factory: Factory, kind: str, offered: Mapping[str, Any], options: Mapping[str, Any]) -> Any:
    """Call a constructor with what it takes of the offer, and with its spec fields."""
    arguments = {name: offered[role] for name, role in _roles(factory, kind).items()}
    arguments |= dict(options_model(factory, kind).model_validate(options))
    parameters = parameters_of(factory).values()
    unnamed = [arguments.pop(p.name, p.default) for p in parameters if p.kind is Parameter.POSITIONAL_ONLY]
    return factory(*unnamed, **arguments)


@cache
def options_model(factory: Factory, kind: str) -> type[BaseModel]:
    """The schema of a component's spec fields. An argument whose default is no plain data is left out."""
    fields: dict[str, Any] = {}
    roles, parameters = _roles(factory, kind), parameters_of(factory)
    for name, parameter in parameters.items():
        default = ... if parameter.default is parameter.empty else parameter.default
        if parameter.kind is Parameter.KEYWORD_ONLY:
            annotation = parameter.annotation
            if isinstance(annotation, str):
                annotation = signature(factory, eval_str=True).parameters[name].annotation
            fields[name] = (Any if annotation is parameter.empty else annotation, default)
        elif name in _positional(factory) and name not in roles and kind in OFFERED and _is_plain(default):
            fields[name] = (tuple if isinstance(default, tuple) else Any, default)
    return create_model("Options", __config__=ConfigDict(extra="forbid", allow_inf_nan=False), **fields)


def default_options(factory: Factory, kind: str) -> dict[str, Any]:
    """The spec fields that have a default, as plain data."""
    return options_model(factory, kind).model_construct().model_dump(mode="json", warnings=False)


def traits(factory: Factory) -> type[Traits]:
    """What a component declares. A function or a plain module declares nothing, and has the defaults."""
    return factory if isinstance(factory, type) and issubclass(factory, Traits) else Traits


def _roles(factory: Factory, kind: str) -> dict[str, str]:
    """The arguments that are offered something, and what. A denoiser's `stage` goes by its name."""
    names, offered = _positional(factory), OFFERED.get(kind, ())
    if kind == "network" and traits(factory).default_stages:
        offered = (*offered, "stages")
    roles = dict(zip(names, offered, strict=False))
    if kind != "framework":
        named = {name: "bands" for name in names if INPUTS.fullmatch(name)}
        roles = (named or roles) | {name: "bands" for name in names if OUTPUTS.fullmatch(name)}
    return roles | {"stage": "stage"} if kind == "denoiser" and "stage" in names else roles


def _positional(factory: Factory) -> list[str]:
    parameters = parameters_of(factory).values()
    return [parameter.name for parameter in parameters if parameter.kind <= Parameter.POSITIONAL_OR_KEYWORD]


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or value is ... or isinstance(value, int | float | str)
