"""Classical methods, which need no training: TwIST and DeSCI."""

from pathlib import Path

import cassikit as ck
from cassikit_classical.twist import TwIST
from cassikit_classical.wnnm import WNNM


@ck.hookimpl
def cassikit_frameworks() -> ck.Factories:
    return {"twist": TwIST}


@ck.hookimpl
def cassikit_denoisers() -> ck.Factories:
    return {"wnnm": WNNM}


@ck.hookimpl
def cassikit_methods() -> dict[str, Path]:
    return ck.files_by_name(Path(__file__).parent / "specs", ".toml")
