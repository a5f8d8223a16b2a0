"""DAUHST: degradation-aware unfolding with a half-shuffle transformer."""

from pathlib import Path

import cassikit as ck
from cassikit_dauhst import hst
from cassikit_dauhst.framework import DegradationAware


@ck.hookimpl
def cassikit_frameworks() -> ck.Factories:
    return {"dauf": DegradationAware}


@ck.hookimpl
def cassikit_denoisers() -> ck.Factories:
    return {"hst": hst.HST}


@ck.hookimpl
def cassikit_importers() -> dict[str, ck.Importer]:
    return {"hst": hst.IMPORTER}


@ck.hookimpl
def cassikit_methods() -> dict[str, Path]:
    return ck.files_by_name(Path(__file__).parent / "specs", ".toml")
