"""DGSMP: unfolding under a deep Gaussian scale mixture prior."""

from pathlib import Path

import cassikit as ck
from cassikit_dgsmp.network import DGSMP, IMPORTER


@ck.hookimpl
def cassikit_networks() -> ck.Factories:
    return {"dgsmp": DGSMP}


@ck.hookimpl
def cassikit_importers() -> dict[str, ck.Importer]:
    return {"dgsmp": IMPORTER}


@ck.hookimpl
def cassikit_methods() -> dict[str, Path]:
    return ck.files_by_name(Path(__file__).parent / "specs", ".toml")
