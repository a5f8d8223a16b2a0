"""`default`: one set of weights for any mask, band count, step and noise level."""

from pathlib import Path

import cassikit as ck
from cassikit_default.adaptive import Adaptive
from cassikit_default.kalman import Kalman
from cassikit_default.subspace import Subspace
from cassikit_default.unet import UNet

HERE = Path(__file__).parent


@ck.hookimpl
def cassikit_frameworks() -> ck.Factories:
    return {"adaptive": Adaptive, "kalman": Kalman, "subspace": Subspace}


@ck.hookimpl
def cassikit_denoisers() -> ck.Factories:
    return {"unet": UNet}


@ck.hookimpl
def cassikit_methods() -> dict[str, Path]:
    return ck.files_by_name(HERE / "specs", ".toml")


@ck.hookimpl
def cassikit_weights() -> dict[str, Path]:
    return ck.files_by_name(HERE / "weights", ".safetensors")
