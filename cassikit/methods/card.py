"""A weights file's card: how the weights were made, and on what terms they may be used."""

from typing import Any, TypedDict

from pydantic import ConfigDict, with_config


@with_config(ConfigDict(extra="allow"))
class Card(TypedDict, total=False):
    """Every field is optional, and fields of a user's own are kept."""

    # The cameras. `mask_sha256` is set if the weights were trained for one mask alone.
    mask_sha256: str | None
    wavelengths: list[float] | None
    ranges: dict[str, list[float]]
    kinds: list[str]
    noise: str | None
    # The run.
    data: list[str] | str
    photos: int
    validation: list[str] | str
    recipe: dict[str, Any]
    precision: str
    compile: str
    seed: int
    step: int
    hours: float
    validation_psnr: float
    hardware: str
    versions: dict[str, str]
    command: str
    started_from: Card | None
    # An imported checkpoint.
    imported_from: str
    checkpoint_sha256: str
    # Who is to be credited, and the licence or terms of use.
    credit: str
    terms: str
