"""Unfolding baselines: GAP-Net, ADMM-Net, DGSMP and DAUHST."""

from pathlib import Path

import cassikit as ck
from cassikit_unfolding import dgsmp, hst, plain_unet


@ck.hookimpl
def cassikit_denoisers() -> ck.Factories:
    return {"plain-unet": plain_unet.PlainUNet, "hst": hst.HST}


@ck.hookimpl
def cassikit_networks() -> ck.Factories:
    return {"dgsmp": dgsmp.DGSMP}


@ck.hookimpl
def cassikit_importers() -> dict[str, ck.Importer]:
    return {"plain-unet": plain_unet.IMPORTER, "hst": hst.IMPORTER, "dgsmp": dgsmp.IMPORTER}


@ck.hookimpl
def cassikit_methods() -> dict[str, Path]:
    return ck.files_by_name(Path(__file__).parent / "specs", ".toml")
