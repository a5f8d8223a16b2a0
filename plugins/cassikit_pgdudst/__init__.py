"""PGDUDST (arXiv 2312.16237) and the method that it builds on, RDLUF-MixS² (Dong et al., CVPR 2023)."""

from pathlib import Path

import cassikit as ck
from cassikit_pgdudst.checkpoints import import_rdluf
from cassikit_pgdudst.dlcb import DLCB
from cassikit_pgdudst.framework import PGDUF
from cassikit_pgdudst.unet import DST, MixS2

HERE = Path(__file__).parent


@ck.hookimpl
def cassikit_frameworks() -> ck.Factories:
    return {"pgduf": PGDUF}


@ck.hookimpl
def cassikit_denoisers() -> ck.Factories:
    return {"dst": DST, "mixs2": MixS2}


@ck.hookimpl
def cassikit_parts() -> ck.Factories:
    return {"dlcb": DLCB}


@ck.hookimpl
def cassikit_methods() -> dict[str, Path]:
    return ck.files_by_name(HERE / "specs", ".toml")


@ck.hookimpl
def cassikit_weights() -> dict[str, Path]:
    return ck.files_by_name(HERE / "weights", ".safetensors")


@ck.hookimpl
def cassikit_importers() -> dict[str, ck.Importer]:
    return {"mixs2": import_rdluf}
