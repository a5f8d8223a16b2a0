"""Frameworks that split the data step from the denoiser: HQS, ADMM and plug-and-play."""

from pathlib import Path

import cassikit as ck
from cassikit_splitting.aware import DegradationAware
from cassikit_splitting.splitting import ADMM, HQS, GAPNet, PlugAndPlay


@ck.hookimpl
def cassikit_frameworks() -> ck.Factories:
    return {"hqs": HQS, "admm": ADMM, "pnp": PlugAndPlay, "gap-net": GAPNet, "dauf": DegradationAware}


@ck.hookimpl
def cassikit_methods() -> dict[str, Path]:
    return ck.files_by_name(Path(__file__).parent / "specs", ".toml")
