"""LRDUN, with its authors' published weights on request."""

from pathlib import Path

import cassikit as ck
from cassikit_lrdun.network import LRDUN

_CHECKPOINTS = (
    "https://raw.githubusercontent.com/huang-he99/LRDUN/c04b982b01cd736a027d3e77c0939233cc3427df/checkpoint"
)
_TERMS = (
    "LRDUN's weights are by Huang, Guo and He (github.com/huang-he99/LRDUN), who state no licence. "
    "Cite their paper, and do not redistribute the weights."
)
# For real captures, its authors bring the frame itself to a peak of 0.8.
_REAL = {"peak": 0.8 * 2 / 28, "rescale": True}
_IMPORTER = ck.Renamer(
    (r"^para_nets", None),  # Never called.
    (r"^init_x", "start"),
    (r"^init_E\.conv", "first_spectra"),
    (r"^init_A\.net", "first_images"),
    (r"^eta_Es", "spectral_steps"),
    (r"^eta_As", "spatial_steps"),
    (r"^proxy_net_Es\.(\d+)\.net", r"spectral_priors.\1"),
    (r"^proxy_net_As", "spatial_priors"),
    (r"embedding", "embed"),
    (r"\.bottleneck", ".body.middle"),
    *((rf"\.down{level + 1}", f".body.encoder.{level}") for level in (0, 1)),
    *((rf"\.downsample{level + 1}", f".body.down.{level}") for level in (0, 1)),
    *((rf"\.upsample{2 - index}", f".body.up.{index}") for index in (0, 1)),
    *((rf"\.fusion{2 - index}", f".body.fuse.{index}") for index in (0, 1)),
    *((rf"\.up{2 - index}", f".body.decoder.{index}") for index in (0, 1)),
    *((rf"\.{name}", f".{position}") for position, name in enumerate(("WSA", "FFN_1", "SWSA", "FFN_2"))),
    (r"fn\.to_a\.0", "gate"),
    (r"fn\.to_a\.1", "depthwise"),
    (r"fn\.to_v", "value"),
    (r"fn\.to_out", "project"),
    (r"fn\.net\.0", "expand"),
    (r"fn\.net\.2", "depthwise"),
    (r"fn\.net\.4", "project"),
    real=_REAL,
    # The files under `checkpoint/`, at the commit above.
    known={
        "git:20525941e234e54d7fcd220fe04624258bab578a": ("real", 3),
        "git:8ee711c9d9671302e22281419d08c780ac5f35ab": ("simulation", 3),
        "git:0ed0bd46cb651e0896477cda9682715164eb3a67": ("simulation", 6),
        "git:381b1a3b83957d0a6a0f484786455e60762218fe": ("simulation", 9),
    },
)


@ck.hookimpl
def cassikit_networks() -> ck.Factories:
    return {"lrdun": LRDUN}


@ck.hookimpl
def cassikit_methods() -> dict[str, Path]:
    return ck.files_by_name(Path(__file__).parent / "specs", ".toml")


@ck.hookimpl
def cassikit_importers() -> dict[str, ck.Importer]:
    return {"lrdun": _IMPORTER}


@ck.hookimpl
def cassikit_weights() -> dict[str, ck.Download]:
    simulation = ck.Published(
        "lrdun",
        f"{_CHECKPOINTS}/simu/lrdun_3stg.safetensors",
        "47bf1ac0cffb03bfe3f63f62033ec4660045e3c0578878a4ffd7c2b025073546",
        _TERMS,
    )
    real = ck.Published(
        "lrdun",
        f"{_CHECKPOINTS}/real/lrdun_3stg.safetensors",
        "f2bc3333128b93eb648e2288d530098b87f3897fd414bbdd741448d1eb33b38a",
        _TERMS,
        mask_sha256="ff05655b7d7685f58b5d6711ef2f66824a8c9da17f632b5b42326d9bf496df60",
    )
    return {
        "lrdun-simulation": ck.Download(
            "The authors' 3 stages, for the field's simulation mask.", simulation
        ),
        "lrdun-real": ck.Download("The authors' 3 stages, for the TSA-Net camera's captures.", real),
    }
