"""DGSMP: Huang, Dong, Yuan, Wu and Shi, "Deep Gaussian Scale Mixture Prior for Spectral Compressive
Imaging", CVPR 2021, arXiv 2103.07152.

Each stage is `x ← x − 2δ (Aᵀ(A x − y) + w · (x − u))`. Networks stand in for the mask in A and Aᵀ, and a
U-net gives the weights w and the filters that make the local means u. The prior enters as a gradient beside
the data term's, so there is no denoiser to swap.
"""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import cassikit as ck
from cassikit.layers import Conv, ResidualPair, conv_chain, pad_to_multiple

TAPS = 7
WIDTHS = (32, 64, 64, 128, 128)


def learned_mask(bands: int) -> nn.Module:
    pairs = (ResidualPair(64) for _ in range(4))
    return nn.Sequential(Conv(bands, 64, slope=0.01), *pairs, Conv(64, bands, slope=0.01))


def filter_along(cube: Tensor, filters: Tensor, axis: int) -> Tensor:
    """Each voxel's own 7-tap filter, at unit length. Space is padded with its edge, the spectrum with 0."""
    pad = [0] * 2 * (3 - axis) + [TAPS // 2] * 2
    padded = F.pad(cube, pad) if axis == 1 else F.pad(cube, [*pad, 0, 0][:4], mode="replicate")
    total, squares = torch.zeros_like(cube), torch.full_like(cube, 1e-24)
    for tap, weights in enumerate(filters.chunk(TAPS, 1)):
        total.addcmul_(weights, padded.narrow(axis, tap, cube.shape[axis]))
        squares.addcmul_(weights, weights)
    return total * squares.rsqrt()


class MixturePrior(nn.Module):
    """The gradient of the prior, `w · (x − u)`."""

    def __init__(self, bands: int) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(conv_chain(a, b, b) for a, b in zip((32, *WIDTHS), WIDTHS, strict=False))
        self.decoder = nn.ModuleList(
            conv_chain(WIDTHS[level + 1] + WIDTHS[level], WIDTHS[level], WIDTHS[level])
            for level in (3, 2, 1, 0)
        )
        self.weights = conv_chain(32, 32, bands, bands, last_slope=1, last_size=1)
        self.filters = nn.ModuleList(
            conv_chain(96, *[TAPS * bands] * 3, last_slope=1, last_size=1) for _ in range(3)
        )

    def forward(self, cube: Tensor, features: Tensor) -> Tensor:
        skips = [self.encoder[0](pad_to_multiple(features, 2 ** len(self.decoder)))]
        for block in self.encoder[1:]:
            skips.append(block(F.avg_pool2d(skips[-1], 2)))
        features = skips.pop()
        for block in self.decoder:
            joined = torch.cat([skips.pop(), F.interpolate(features, scale_factor=2, mode="bilinear")], 1)
            features = block(joined)
        scene = ..., slice(cube.shape[2]), slice(cube.shape[3])
        means = cube
        for axis, filters in zip((3, 2, 1), self.filters, strict=True):
            means = filter_along(means, filters(joined)[scene], axis)
        return (cube - means) * self.weights(features)[scene]


class DGSMP(ck.Unfolding):
    """Unfolding under a learned Gaussian scale mixture prior.

    The stages share all their weights but the step δ and the 1×1 that gathers earlier stages' features.
    """

    default_stages = 4
    reads_mask = False
    bytes_per_voxel = 200

    def __init__(self, bands: int, stages: int) -> None:
        super().__init__()
        self.adjoint_mask, self.forward_mask = learned_mask(bands), learned_mask(bands)
        self.prior = MixturePrior(bands)
        self.conv = Conv(bands, 32)
        self.gather = nn.ModuleList(Conv(32 * (stage + 1), 32, 1) for stage in range(stages))
        self.steps = nn.Parameter(0.1 + 0.01 * torch.randn(stages))
        for layer in self.modules():
            if isinstance(layer, Conv) and layer.bias is not None:
                nn.init.xavier_normal_(layer.weight)
                nn.init.zeros_(layer.bias)

    def iterates(self, y: Tensor, operator: ck.Operator) -> Iterator[Tensor]:
        y = y * (2 / operator.bands)
        cube, history = operator.align(y[:, None]).contiguous(memory_format=torch.channels_last), []
        for step, gather in zip(self.steps, self.gather, strict=True):
            residual = operator.keep_valid(operator.disperse(self.forward_mask(cube)).sum(1) - y)
            history.append(self.conv(cube))
            prior = self.prior(cube, gather(torch.cat(history, 1)))
            cube = cube - 2 * step * (prior + self.adjoint_mask(operator.align(residual[:, None])))
            yield cube


IMPORTER = ck.Renamer(
    (r"^delta_\d", "steps"),
    (r"^(AT?)\.4\.", r"\1.5."),
    *((rf"^(AT?)\.{2 + index // 2}\.block{1 + index % 2}", rf"\1.{index + 1}") for index in range(4)),
    (r"\.2\.(weight|bias)", r".1.\1"),
    (r"\.4\.(weight|bias)", r".2.\1"),
    *((rf"^Den_con{stage + 1}\.", f"gather.{stage}.") for stage in range(9)),
    (r"^AT", "adjoint_mask"),
    (r"^A", "forward_mask"),
    *((rf"^Encoding\.E{level + 1}", f"prior.encoder.{level}") for level in range(5)),
    *((rf"^Decoding\.D{index + 1}", f"prior.decoder.{index}") for index in range(4)),
    *((rf"^Decoding\.filter_g_{index + 1}", f"prior.filters.{index}") for index in range(3)),
    (r"^Decoding\.w_generator", "prior.weights"),
)
