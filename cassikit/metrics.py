"""PSNR, SSIM and spectral angle of `(B, H, W)` cubes that run from 0 to 1.

PSNR and SSIM are taken per band and averaged. The field has four definitions of them:

    float       the estimate is clipped to 0–1, and the peak is 1
    mst-matlab  both cubes are clipped and rounded to 8 bits, and the peak is 255
    mst-python  PSNR of both cubes times 256, rounded, with peak 255; SSIM on floats, zero-padded
    tsa         PSNR's peak is the scene's maximum; SSIM is `float`'s
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from cassikit.errors import CassiError, unknown

DEFINITIONS = ("float", "mst-matlab", "mst-python", "tsa")
#: What a band with no error scores, in place of infinity.
MAX_PSNR = 100.0
WINDOW, SIGMA = 11, 1.5


def psnr(estimate: Tensor, truth: Tensor, definition: str = "float") -> float:
    """The mean over bands of `10 log₁₀(peak² / MSE)`.

    Args:
        estimate: a `(B, H, W)` cube.
        truth: the true cube, from 0 to 1.
        definition: `float`, `mst-matlab`, `mst-python` or `tsa`.

    Returns:
        The ratio in dB.
    """
    _check(estimate, truth, definition)
    peak = float(truth.max()) if definition == "tsa" else 1.0
    errors = []
    for x, y in zip(estimate.detach(), truth.detach(), strict=True):
        if definition == "mst-python":
            x, y = (x.float() * 256).round() / 255, (y.float() * 256).round() / 255
        else:
            x, y = _prepared(x, y, definition)
        errors.append((x - y).square().mean())
    decibels = 10 * torch.log10(peak**2 / torch.stack(errors).clamp_min(1e-30))
    return float(decibels.clamp(-MAX_PSNR, MAX_PSNR).mean())


def ssim(estimate: Tensor, truth: Tensor, definition: str = "float") -> float:
    """Wang and others' structural similarity (2004), in an 11×11 Gaussian window of σ 1.5.

    Args:
        estimate: a `(B, H, W)` cube.
        truth: the true cube, from 0 to 1.
        definition: `float`, `mst-matlab`, `mst-python` or `tsa`.

    Returns:
        The mean over bands, up to 1.
    """
    _check(estimate, truth, definition)
    if min(truth.shape[1:]) < WINDOW:
        raise CassiError(f"SSIM needs at least {WINDOW}×{WINDOW} pixels. Use larger scenes, or bin less.")
    total = 0.0
    for x, y in zip(estimate.detach(), truth.detach(), strict=True):
        total += float(similarity(*_prepared(x, y, definition), padded=definition == "mst-python").mean())
    return total / len(truth)


def similarity(x: Tensor, y: Tensor, padded: bool = False) -> Tensor:
    """SSIM in each window over the last two axes, with gradients."""
    taps = torch.exp(-((torch.arange(WINDOW) - WINDOW // 2) ** 2) / (2 * SIGMA**2))
    weights = (taps / taps.sum()).tolist()
    moments = torch.stack([x, y, x * x + y * y, x * y])
    if padded:
        moments = F.pad(moments, [WINDOW // 2] * 4)
    mean_x, mean_y, squares, product = _filter(_filter(moments, weights, -2), weights, -1)
    mean_squares, mean_product = mean_x * mean_x + mean_y * mean_y, mean_x * mean_y
    luminance = (2 * mean_product + 0.01**2) / (mean_squares + 0.01**2)
    structure = (2 * (product - mean_product) + 0.03**2) / (squares - mean_squares + 0.03**2)
    return luminance * structure


def sam(estimate: Tensor, truth: Tensor, definition: str = "float") -> float:
    """The mean angle between spectra, over the pixels whose true spectrum is not zero.

    An estimate of zero at such a pixel counts as 90°.

    Args:
        estimate: a `(B, H, W)` cube.
        truth: the true cube, from 0 to 1.
        definition: `float`, `mst-matlab`, `mst-python` or `tsa`.

    Returns:
        The angle in degrees.
    """
    _check(estimate, truth, definition)
    sums = truth.new_zeros(3, *truth.shape[1:], dtype=torch.float64)
    for x, y in zip(estimate.detach(), truth.detach(), strict=True):
        x, y = (band.double() for band in _prepared(x, y, definition))
        for total, a, b in zip(sums, (x, x, y), (y, x, y), strict=True):
            total.addcmul_(a, b)
    product, estimate_energy, truth_energy = sums[:, sums[2] > 0]
    if not len(product):
        return 0.0
    cosines = product / (estimate_energy * truth_energy).sqrt().clamp_min(1e-300)
    return math.degrees(cosines.clamp(-1, 1).acos().mean())


def check_definition(definition: str) -> None:
    if definition not in DEFINITIONS:
        raise unknown("metric definition", definition, DEFINITIONS)


def _check(estimate: Tensor, truth: Tensor, definition: str) -> None:
    check_definition(definition)
    if truth.ndim != 3 or estimate.shape != truth.shape:
        raise CassiError(
            f"The estimate is {tuple(estimate.shape)} and the truth {tuple(truth.shape)}. "
            "Give two cubes of one size, as (B, H, W)."
        )


def _prepared(estimate: Tensor, truth: Tensor, definition: str) -> tuple[Tensor, Tensor]:
    estimate, truth = estimate.float(), truth.float()
    if definition == "mst-matlab":  # MATLAB rounds halves up.
        estimate, truth = ((x.clamp(0, 1) * 255 + 0.5).floor() / 255 for x in (estimate, truth))
    return estimate if definition == "mst-python" else estimate.clamp(0, 1), truth


def _filter(images: Tensor, weights: list[float], axis: int) -> Tensor:
    """The valid part of a one-dimensional correlation. Shifted sums beat a one-channel convolution."""
    length = images.shape[axis] - len(weights) + 1
    result = images.narrow(axis, 0, length) * weights[0]
    for offset, weight in enumerate(weights[1:], 1):
        result.add_(images.narrow(axis, offset, length), alpha=weight)
    return result
