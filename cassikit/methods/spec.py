"""Specs: the description of a method, as written in TOML and stored with weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from cassikit.errors import CassiError, unknown
from cassikit.files.toml import read_toml, validate
from cassikit.limits import MAX_BANDS, MAX_STAGES

SECTIONS = ("framework", "denoiser", "network")
LABELS = ("name", "description", "preference")


class Component(BaseModel):
    """A registered name and its options. A bare name will do where there are none."""

    model_config = ConfigDict(extra="allow", frozen=True)

    name: str

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Spec(BaseModel):
    """A method: a framework with a denoiser, or a network alone.

    Attributes:
        scaling: `auto` brings every frame and mask to one brightness, and the cube back. `fixed` leaves
            them as they are, for weights that expect cubes from 0 to 1.
        peak: under `fixed`, the peak of `2y/B` to which a frame of unknown units is brought.
        head_start: give a framework the Gaussian start and a loss on every stage, if it lacks them.
        preference: when no method is named, the highest that fits the camera is chosen. 0 never is.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    version: Literal[1] = 1
    name: str = ""
    description: str = ""
    preference: int = 0
    bands: Annotated[int, Field(ge=1, le=MAX_BANDS)] | None = None
    stages: Annotated[int, Field(ge=1, le=MAX_STAGES)] | None = None
    scaling: Literal["auto", "fixed"] = "auto"
    peak: Annotated[float, Field(gt=0)] = 0.9
    head_start: bool | None = None
    framework: Component | None = None
    denoiser: Component | None = None
    network: Component | None = None

    @model_validator(mode="after")
    def _one_shape(self) -> Self:
        if list(self.components) not in (["framework", "denoiser"], ["network"]):
            raise ValueError("give a framework and a denoiser, or a network alone")
        if self.head_start and self.network:
            raise ValueError("`head_start` is for a framework with a denoiser. Leave it out")
        return self

    @property
    def components(self) -> dict[str, Component]:
        return {section: part for section in SECTIONS if (part := getattr(self, section))}

    @property
    def component_names(self) -> dict[str, str]:
        return {section: component.name for section, component in self.components.items()}

    def given(self) -> dict[str, Any]:
        """The fields that were set, as plain data."""
        return self.model_dump(mode="json", exclude_unset=True, exclude_none=True)

    def labels(self) -> dict[str, Any]:
        """The fields that describe the method without changing its result."""
        return {key: getattr(self, key) for key in LABELS}

    def settings(self) -> dict[str, Any]:
        """The set fields that shape the result, flat, under keys such as `denoiser.width`."""
        flat: dict[str, Any] = {}
        for key, value in self.given().items():
            if key in SECTIONS:
                flat |= {f"{key}.{option}": setting for option, setting in value.items()}
            elif key not in (*LABELS, "version"):
                flat[key] = value
        return flat

    def updated(self, changes: Mapping[str, Any], source: str = "--set") -> Spec:
        """A copy with fields replaced, under keys such as `stages` or `denoiser.width`."""
        data = self.given()
        for key, value in changes.items():
            section, _, option = key.partition(".")
            if option and section not in self.components:
                raise CassiError(f"{source}: {unknown('section', section, self.components)}")
            (data[section] if option else data)[option or section] = value
        return validate(Spec, data, source)

    @classmethod
    def read(cls, path: Path) -> Spec:
        """Read a TOML spec. Its name is the file's, unless it has its own."""
        return validate(cls, {"name": path.stem} | read_toml(path, "spec"), str(path))
