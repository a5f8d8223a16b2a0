"""Reading TOML files, and checking their fields."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from cassikit.errors import CassiError, unknown


def read_toml(path: Path, what: str) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise CassiError(f"Cannot read the {what} {path}: {error.strerror}. Check the path.") from error
    except ValueError as error:
        raise CassiError(f"{path} is not valid UTF-8 TOML: {error}. Correct it.") from error


def validate[Model: BaseModel](model: type[Model], data: Mapping[str, Any], source: str) -> Model:
    """Validate `data`, turning the first problem into a message that starts with `source`."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden" and len(problem["loc"]) == 1:
            raise CassiError(f"{source}: {unknown('field', field, model.model_fields)}") from None
        if field == "version":
            cause = f"format version {problem['input']!r} is not known here. Upgrade cassikit"
        elif field and problem["type"] != "missing":
            cause = f"{field} = {problem['input']!r} is not allowed. {problem['msg']}"
        else:
            cause = f"{field} is missing. Add it" if field else problem["msg"].removeprefix("Value error, ")
        raise CassiError(f"{source}: {cause}.") from None
