"""TwIST."""

from pathlib import Path

import cassikit as ck
from cassikit_twist.framework import TwIST


@ck.hookimpl
def cassikit_requires() -> list[str]:
    return ["gap"]  # For its `tv` denoiser.


@ck.hookimpl
def cassikit_frameworks() -> ck.Factories:
    return {"twist": TwIST}


@ck.hookimpl
def cassikit_methods() -> dict[str, Path]:
    return ck.files_by_name(Path(__file__).parent / "specs", ".toml")
