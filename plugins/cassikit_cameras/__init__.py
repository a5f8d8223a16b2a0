"""Cameras other than the single disperser."""

import cassikit as ck
from cassikit_cameras.dual import DualDisperser
from cassikit_cameras.multishot import MultiShot

__all__ = ["DualDisperser", "MultiShot"]


@ck.hookimpl
def cassikit_operators() -> ck.Factories:
    return {"dual-disperser": DualDisperser, "multi-shot": MultiShot}
