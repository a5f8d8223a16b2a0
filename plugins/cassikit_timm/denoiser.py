"""A U-net on the feature maps of a timm backbone (Wightman, PyTorch Image Models)."""

import difflib
from typing import Annotated, Any

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

import cassikit as ck
from cassikit.layers import Conv, ResidualPair, pad_to_multiple

MULTIPLE = 32


class TimmDenoiser(nn.Module):
    """Adds the backbone's feature maps together from coarse to fine, ending at the cube's own resolution.

    Args:
        backbone: the name of a timm model that takes any image size and channel count.
        levels: how many of its feature maps are used, finest first.
        width: the decoder's channels.
        pretrained: start from timm's weights, which it downloads.
    """

    def __init__(
        self,
        channels: int,
        *,
        backbone: str = "resnet18",
        levels: Annotated[int, Field(ge=1, le=5)] = 3,
        width: PositiveInt = 32,
        pretrained: bool = False,
    ) -> None:
        super().__init__()
        self.encoder = _backbone(backbone, channels, levels, pretrained)
        widths = [channels, *self.encoder.feature_info.channels()]
        self.lateral = nn.ModuleList(Conv(inputs, width, 1) for inputs in widths)
        self.refine = nn.ModuleList(ResidualPair(width) for _ in widths)
        self.out = Conv(width, channels)

    def forward(self, cube: Tensor) -> Tensor:
        padded = pad_to_multiple(cube, MULTIPLE).contiguous(memory_format=torch.channels_last)
        features = None
        for level, image in reversed(list(enumerate([padded, *self.encoder(padded)]))):
            coarser = None if features is None else F.interpolate(features, image.shape[2:], mode="bilinear")
            features = self.refine[level](self.lateral[level](image, coarser))
        return self.out(features, padded)[..., : cube.shape[2], : cube.shape[3]]


def _backbone(name: str, channels: int, levels: int, pretrained: bool) -> Any:
    try:
        import timm
    except ImportError as error:
        raise ck.CassiError("The timm denoiser needs timm. Run: pip install timm") from error
    # Registered names alone: timm would take `hf-hub:` or `local-dir:` as a place to load from.
    if not timm.is_model(name) or ":" in name:
        nearest = ", ".join(difflib.get_close_matches(name, timm.list_models())) or "see timm.list_models()"
        raise ck.CassiError(f"backbone = {name!r} is not a timm model. The nearest: {nearest}.")
    try:
        # The getter, unlike the default wrappers, drops every layer past the last feature map.
        encoder: Any = timm.create_model(
            name,
            pretrained,
            features_only=True,
            feature_cls="getter",
            in_chans=channels,
            out_indices=list(range(levels)),
        )
        with torch.no_grad():
            maps = encoder.eval()(torch.zeros(1, channels, MULTIPLE, 2 * MULTIPLE))
        if [image.shape[1] for image in maps] != encoder.feature_info.channels():
            raise ValueError("its feature maps are not (N, C, H, W)")
    except Exception as error:  # Each family fails in its own way.
        cause = str(error).partition("\n")[0].rstrip(".")
        raise ck.CassiError(
            f"backbone = {name!r} cannot be used: {cause}. Try fewer levels, pretrained = false, or a "
            "convolutional backbone such as resnet18 or convnext_atto."
        ) from error
    return encoder.train()
