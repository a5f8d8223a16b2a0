"""HDNet: Hu, Cai, Lin, Wang, Yuan, Zhang, Timofte and Van Gool, "HDNet: High-resolution Dual-domain
Learning for Spectral Compressive Imaging", CVPR 2022, arXiv 2203.02149.
"""

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

import cassikit as ck
from cassikit.layers import Conv, ResidualPair, shifted_back

SPLITS = 4
#: The authors' code multiplies the frequency loss by 0.7 twice.
TILES, FREQUENCY_WEIGHT = 4, 0.49


class DualAttention(nn.Module):
    """Spatial-spectral domain learning: one gate for each channel plus one for each pixel.

    Every projection is linear, so it is applied after the pooling, to a single vector.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.pool_query = nn.Linear(channels, 1, bias=False)
        self.pool_value = nn.Linear(channels, channels // 2, bias=False)
        self.pool_out = nn.Linear(channels // 2, channels, bias=False)
        self.pixel_query = nn.Linear(channels, channels // 2, bias=False)
        self.pixel_key = nn.Linear(channels, channels // 2, bias=False)
        for layer in (self.pool_query, self.pool_value, self.pixel_query, self.pixel_key):
            nn.init.kaiming_normal_(layer.weight)

    def forward(self, image: Tensor) -> Tensor:
        pixels = image.flatten(2)
        pooled = (self.pool_query.weight @ pixels).softmax(2) @ pixels.mT
        channel_gate = self.pool_out(self.pool_value(pooled)).mT.sigmoid()
        query = self.pixel_query(pixels.mean(2)) @ self.pixel_key.weight
        pixel_gate = (query[:, None] @ pixels).softmax(2).sigmoid()
        gates = channel_gate[..., None], pixel_gate.unflatten(2, image.shape[2:])
        return torch.addcmul(image * gates[0], image, gates[1])


class FeatureFusion(nn.Module):
    """Efficient feature fusion: each quarter of the channels is raised by its own map of attention."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.scale = Conv(channels, channels, 1, slope=0, batch_norm=True, groups=channels)
        self.score = Conv(channels, SPLITS, 1, slope=0, batch_norm=True, groups=SPLITS)
        for layer in self.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = 0.9

    def forward(self, image: Tensor) -> Tensor:
        scores = self.score(F.max_pool2d(self.scale(image), 3, 1, 1))
        gains = 1 + scores.flatten(2).softmax(2).unflatten(2, image.shape[2:])
        return (image.unflatten(1, (SPLITS, -1)) * gains[:, :, None]).flatten(1, 2)


class HDNet(ck.Reconstructor):
    """Residual blocks at full resolution: `blocks` before the attention, and one fewer after it."""

    reads_mask = False

    def __init__(self, bands: int, *, blocks: PositiveInt = 16) -> None:
        super().__init__()
        width = 64
        self.head = Conv(bands, width)
        self.body = nn.Sequential(
            *(ResidualPair(width) for _ in range(blocks)),
            DualAttention(width),
            FeatureFusion(width),
            *(ResidualPair(width) for _ in range(blocks - 1)),
            Conv(width, width),
        )
        self.tail = Conv(width, bands)

    def forward(self, y: Tensor, operator: ck.Operator) -> Tensor:
        features = self.head(shifted_back(y, operator))
        return self.tail(self.body(features) + features)

    def supervised(
        self, y: Tensor, operator: ck.Operator, truth: Tensor, stages: int | None, effort: str = "normal"
    ) -> tuple[list[Tensor], Tensor]:
        cube = self(y, operator)
        return [cube], FREQUENCY_WEIGHT * frequency_loss(cube.float(), truth)


def frequency_loss(estimate: Tensor, truth: Tensor) -> Tensor:
    """The power of the batch's mean error at each frequency of 4×4 tiles, weighted towards the worst."""
    errors = (estimate - truth).mean(0)
    rows, columns = (max(1, side // TILES) for side in errors.shape[1:])
    spectra = torch.fft.fft2(errors.unfold(1, rows, rows).unfold(2, columns, columns), norm="ortho")
    power = torch.view_as_real(spectra).square().sum(-1)
    weights = power.detach().log1p()
    return (power * weights / weights.max().clamp_min(1e-30)).mean()


IMPORTER = ck.Renamer(
    (r"^(head|tail)\.0", r"\1"),
    (r"\.body\.0", ".0"),
    (r"\.body\.2", ".1"),
    ("conv_q_right", "pool_query"),
    ("conv_v_right", "pool_value"),
    ("conv_up", "pool_out"),
    ("conv_q_left", "pixel_query"),
    ("conv_v_left", "pixel_key"),
    (r"subspaces\.[1-3].*num_batches_tracked", None),
    (r"subspaces\.\d\.conv_dws", "scale"),
    (r"subspaces\.\d\.bn_dws", "scale.norm"),
    (r"subspaces\.\d\.conv_point", "score"),
    (r"subspaces\.\d\.bn_point", "score.norm"),
)
