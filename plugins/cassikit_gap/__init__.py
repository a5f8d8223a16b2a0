"""Generalised alternating projection, and the total-variation denoiser that makes it GAP-TV."""

from pathlib import Path

import cassikit as ck
from cassikit_gap.framework import GAP
from cassikit_gap.tv import TotalVariation


@ck.hookimpl
def cassikit_frameworks() -> ck.Factories:
    return {"gap": GAP}


@ck.hookimpl
def cassikit_denoisers() -> ck.Factories:
    return {"tv": TotalVariation}


@ck.hookimpl
def cassikit_methods() -> dict[str, Path]:
    return ck.files_by_name(Path(__file__).parent / "specs", ".toml")
