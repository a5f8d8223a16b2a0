"""A denoiser whose encoder is a timm backbone. It needs the `timm` extra."""

import cassikit as ck
from cassikit_timm.denoiser import TimmDenoiser


@ck.hookimpl
def cassikit_denoisers() -> ck.Factories:
    return {"timm": TimmDenoiser}
