"""The contract of a component's constructor. This is the one place where it is read.

Its positional arguments take what its kind is offered, in order, as far as it names them. Its keyword-only
arguments are its spec fields: their annotations validate a spec, and their defaults fill it in.
"""

from collections.abc import Callable, Mapping
from functools import cache
from inspect import Parameter, signature
from typing import Any

from pydantic import BaseModel, ConfigDict, create_model

from cassikit.plugin.interfaces import Traits

Factory = Callable[..., Any]


def construct(factory: Factory, offered: Mapping[str, Any], options: Mapping[str, Any]) -> Any:
    """Call a constructor. A denoiser is told its `stage` only if it has an argument of that name."""
    parameters = signature(factory).parameters
    count = sum(parameter.kind <= Parameter.POSITIONAL_OR_KEYWORD for parameter in parameters.values())
    arguments = [value for name, value in offered.items() if name != "stage" or name in parameters]
    return factory(*arguments[:count], **dict(options_model(factory).model_validate(options)))


@cache
def options_model(factory: Factory) -> type[BaseModel]:
    """The schema of a component's spec fields."""
    fields: dict[str, Any] = {
        name: (
            Any if parameter.annotation is parameter.empty else parameter.annotation,
            ... if parameter.default is parameter.empty else parameter.default,
        )
        for name, parameter in signature(factory, eval_str=True).parameters.items()
        if parameter.kind is Parameter.KEYWORD_ONLY
    }
    return create_model("Options", __config__=ConfigDict(extra="forbid", allow_inf_nan=False), **fields)


def default_options(factory: Factory) -> dict[str, Any]:
    """The spec fields that have a default, as plain data."""
    return options_model(factory).model_construct().model_dump(mode="json", warnings=False)


def traits(factory: Factory) -> type[Traits]:
    """What a component declares. A function or a plain module declares nothing, and has the defaults."""
    return factory if isinstance(factory, type) and issubclass(factory, Traits) else Traits
