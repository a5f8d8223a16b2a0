"""GAP and its relatives: GAP-TV, DeSCI, GAP-Net, ADMM-Net, HQS and plug-and-play ADMM."""

from pathlib import Path

import cassikit as ck
from cassikit_gap import plain_unet
from cassikit_gap.splitting import ADMM, GAP, HQS, GAPNet, PlugAndPlay
from cassikit_gap.tv import TotalVariation
from cassikit_gap.wnnm import WNNM


@ck.hookimpl
def cassikit_frameworks() -> ck.Factories:
    return {"gap": GAP, "hqs": HQS, "admm": ADMM, "pnp": PlugAndPlay, "gap-net": GAPNet}


@ck.hookimpl
def cassikit_denoisers() -> ck.Factories:
    return {"tv": TotalVariation, "wnnm": WNNM, "plain-unet": plain_unet.PlainUNet}


@ck.hookimpl
def cassikit_importers() -> dict[str, ck.Importer]:
    return {"plain-unet": plain_unet.IMPORTER}


@ck.hookimpl
def cassikit_methods() -> dict[str, Path]:
    return ck.files_by_name(Path(__file__).parent / "specs", ".toml")
