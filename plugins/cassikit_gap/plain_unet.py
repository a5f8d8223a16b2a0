"""The denoiser of GAP-Net (Meng, Jalali and Yuan, arXiv 2012.08364) and of ADMM-Net."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import cassikit as ck
from cassikit.layers import ConvUp, affine, conv_chain, pad_to_multiple


class PlainUNet(nn.Module):
    """Three levels of paired 3×3 convolutions. The change to the cube goes through tanh."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(conv_chain(a, b, b) for a, b in ((channels, 32), (32, 64), (64, 128)))
        self.up = nn.ModuleList(ConvUp(2 * width, width, slope=0) for width in (64, 32))
        self.decoder = nn.ModuleList(conv_chain(2 * width, width, width) for width in (64, 32))
        self.conv_last = nn.Linear(32, channels)

    def forward(self, cube: Tensor) -> Tensor:
        skips = [self.encoder[0](pad_to_multiple(cube, 8))]
        for block in self.encoder[1:]:
            skips.append(block(F.max_pool2d(skips[-1], 2)))
        features = skips.pop()
        for up, block in zip(self.up, self.decoder, strict=True):
            features = block(torch.cat([up(features), skips.pop()], 1))
        # tanh z = 2 sigmoid(2z) − 1, which torch computes several times faster on the CPU.
        halved = affine(features, 2 * self.conv_last.weight, 2 * self.conv_last.bias).sigmoid()
        return (cube - 1).add(halved[..., : cube.shape[2], : cube.shape[3]], alpha=2)


IMPORTER = ck.Renamer(
    (r"^gamma\d", "mu"),
    *((rf"^unet{stage + 1}\.", f"denoisers.{stage}.module.") for stage in range(9)),
    *((f"dconv_down{level + 1}", f"encoder.{level}") for level in range(3)),
    *((rf"upsample{2 - index}\.0", f"up.{index}") for index in range(2)),
    *((f"dconv_up{2 - index}", f"decoder.{index}") for index in range(2)),
    (r"d_conv\.0", "0"),
    (r"d_conv\.2", "1"),
    options={"framework.legacy": True},
)
