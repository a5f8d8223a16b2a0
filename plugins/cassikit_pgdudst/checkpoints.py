"""Our names and settings for RDLUF-MixS²'s checkpoints."""

import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor

import cassikit as ck


class StageRenamer(ck.Renamer):
    """Numbers the stages, and then applies the rules.

    The authors' stages are `head`, `body` and `tail`. The body is one module that all the middle stages
    share, or a list with one for each.
    """

    def settings(self, theirs: Mapping[str, Tensor]) -> Mapping[str, Any]:
        if "body_GD.r" in theirs:
            return {}
        return {"framework.share_weights": False, "stages": _bodies(theirs) + 2}

    def __call__(self, theirs: dict[str, Tensor], ours: dict[str, Tensor]) -> dict[str, Tensor]:
        first = {"head": 0, "body": 1, "tail": 1 + _bodies(theirs)}

        def numbered(match: re.Match[str]) -> str:
            part, module, index = match.groups()
            return f"{first[part] + int(index or 0)}.{module}"

        stage = re.compile(r"^(head|body|tail)_(GD|PM)(?:\.(\d+))?")
        return super().__call__({stage.sub(numbered, name): tensor for name, tensor in theirs.items()}, ours)


def _bodies(theirs: Mapping[str, Tensor]) -> int:
    return sum(bool(re.fullmatch(r"body_GD(\.\d+)?\.r", name)) for name in theirs)


import_rdluf = StageRenamer(
    (r"^(\d+)\.GD\.r$", r"steps.\1.beta"),
    (r"^(\d+)\.GD\.DL", r"steps.\1.degradation.blocks"),
    (r"(degradation\.blocks\.\d)\.0", r"\1.expand"),
    (r"(degradation\.blocks\.\d)\.2", r"\1.depthwise"),
    (r"(degradation\.blocks\.\d)\.4", r"\1.project"),
    (r"^(\d+)\.PM", r"denoisers.\1"),
    (r"(\.conv|\.body)?\.weight$", ""),
    (r"embedding", "embed"),
    (r"mapping", "output"),
    (r"Encoder", "blocks"),
    (r"BottleNeck", "blocks.2"),
    (r"Decoder\.0", "blocks.3"),
    (r"Decoder\.1", "blocks.4"),
    (r"BlockInteractions\.(\d)\.conv\.0", r"block_interaction.mix.\1"),
    (r"BlockInteractions\.(\d)\.conv\.2", r"block_interaction.out.\1"),
    (r"Downs\.(\d)\.down\.1", r"down.\1"),
    (r"Ups\.(\d)\.up\.1", r"up.\1"),
    (r"fusions", "fuse"),
    (r"st_inter_enc", "encoded"),
    (r"st_inter_dec", "decoded"),
    (r"phi$", "scale"),
    (r"gamma$", "shift"),
    (r"spatial_branch(\.inception)?", "inception"),
    (r"branch0", "plain"),
    (r"branch1\.0", "short_in"),
    (r"branch1\.1", "short_taps"),
    (r"branch1\.2", "short_out"),
    (r"branch2\.0", "long_in"),
    (r"branch2\.1", "long_taps"),
    (r"branch2\.2", "long_middle"),
    (r"branch2\.3", "long_second_taps"),
    (r"branch2\.4", "long_out"),
    (r"branch3\.1", "pooled"),
    (r"spatial_conv", "spatial_project"),
    (r"spatial_interaction", "focus"),
    (r"spectral_interaction\.0", "gate.squeeze"),
    (r"spectral_interaction\.1", "gate.norm"),
    (r"spectral_interaction\.3", "gate.excite"),
    (r"spectral_branch", "attention"),
    (r"ffn\.module", "feed_forward"),
    (r"(qkv_)?dwconv", "depthwise"),
    (r"qkv|project_in", "expand"),
    (r"project_out", "project"),
    real={"framework.frame_peak": 0.9, "framework.rescale": True},
    # The files under `*/test_code/checkpoints/` in ShawnDong98/RDLUF_MixS2 at a60050b.
    known={
        "git:8e157afe5286468f8644cdb3117c05ed56af8ad5": ("real", 3),
        "git:3c6eab93c57547bfd5332d860c9738de43add73b": ("simulation", 3),
        "git:892dcab4167fba1759afb1195ec37dd6c2f48cba": ("simulation", 5),
        "git:e44c43e785185f13deb672568c08b64814424575": ("simulation", 7),
        "git:b7a4aa1fe3a3c62d479a9af29bd4209ed745b71f": ("simulation", 9),
    },
)
