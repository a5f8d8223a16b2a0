"""Chains of small layers as single operations. The torch code defines each, and the CPU runs a kernel."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cassikit import kernels


def std_norm(image: Tensor) -> Tensor:
    """Divide by the standard deviation over the channels, without subtracting the mean."""
    image = image.to(torch.promote_types(image.dtype, torch.float32))
    return image * torch.rsqrt(image.var(1, correction=0, keepdim=True) + 1e-5)


@kernels.accelerated("cassikit.kernels.activation:Gelu")
def gelu(image: Tensor) -> Tensor:
    """The exact GELU of `(N, C, H, W)`. It is fastest on channels last."""
    return F.gelu(image)


def pointwise(image: Tensor, weight: Tensor, add: Tensor | None = None) -> Tensor:
    """A 1×1, plus `add`. The weight is `(O, C)`, `(O, C, 1, 1)`, or `(N, O, C)` for one per image."""
    matrices = weight if weight.ndim == 3 else weight.flatten(1)[None]
    return _pointwise(_widened(image), _widened(matrices), _widened(add))


@kernels.accelerated("cassikit.kernels.pointwise:Pointwise")
def _pointwise(image: Tensor, matrices: Tensor, add: Tensor | None) -> Tensor:
    pixels = image.permute(0, 2, 3, 1).contiguous()
    out = (pixels @ (matrices[0] if len(matrices) == 1 else matrices[:, None]).mT).permute(0, 3, 1, 2)
    return out if add is None else out + add


def gram(a: Tensor, b: Tensor) -> Tensor:
    """The `(N, C, D)` sums over all pixels of the products of two images' channels, in full precision."""
    dtype = torch.promote_types(a.dtype, torch.float32)
    return _gram(a.to(dtype), b.to(dtype))


@kernels.accelerated("cassikit.kernels.pointwise:Gram")
def _gram(a: Tensor, b: Tensor) -> Tensor:
    with torch.autocast(a.device.type, enabled=False):
        if a.is_cuda:  # One long sum for each image would leave most of a GPU idle.
            return (a.permute(0, 2, 1, 3) @ b.permute(0, 2, 3, 1)).sum(1)
        return torch.einsum("nchw,ndhw->ncd", a, b)


def cosines(pair: Tensor, weights: Tensor | None = None) -> Tensor:
    """The `(N, C, C)` cosines between the channels of the two halves of `(N, 2C, H, W)`, over all pixels.

    `weights`, `(N, 1, H, W)`, first multiplies both halves.
    """
    pair = pair.to(torch.promote_types(pair.dtype, torch.float32))
    products, squares = _moments(
        pair, torch.ones_like(pair[:, :1]) if weights is None else weights.to(pair).square()
    )
    q_scale, k_scale = squares.clamp_min(1e-24).rsqrt().chunk(2, 1)
    return products * q_scale[:, :, None] * k_scale[:, None]


@kernels.accelerated("cassikit.kernels.pointwise:Moments")
def _moments(pair: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Weighted sums over the pixels: of the products of the two halves, and of each channel's squares."""
    weighted = pair * weights
    return gram(weighted.chunk(2, 1)[0], pair.chunk(2, 1)[1]), (weighted * pair).sum((2, 3))


def separable(
    image: Tensor,
    depthwise: Tensor,
    *,
    norm: bool = False,
    expand: Tensor | None = None,
    bias: Tensor | None = None,
    before: int = 0,
    after: int = 0,
    gate: bool = False,
    project: Tensor | None = None,
    add: Tensor | None = None,
) -> Tensor:
    """A depthwise 3×3 convolution with the layers round it, all optional, in the order of the arguments.

    Args:
        depthwise: `(M, 1, 3, 3)`, with zero padding.
        norm: first `std_norm`. Fold its weight into `expand`.
        expand: a 1×1 to M channels, `(M, C)` or `(M, C, 1, 1)`, with `bias` `(M,)`.
        before: how many of the first channels pass through GELU before the 3×3.
        after: how many do so after it.
        gate: in place of `after`, GELU of the first half times the second.
        project: a last 1×1.
        add: added to the result.
    """
    expand = None if expand is None else expand.flatten(1)
    project = None if project is None else project.flatten(1)
    if image.is_cpu and torch.is_autocast_enabled("cpu"):
        image, expand, bias, project, add = map(_widened, (image, expand, bias, project, add))
    return _separable(image, depthwise, expand, bias, project, add, norm, before, after, gate)


@kernels.accelerated("cassikit.kernels.separable:Separable")
def _separable(
    image: Tensor, depthwise: Tensor, expand: Tensor | None, bias: Tensor | None, project: Tensor | None,
    add: Tensor | None, norm: bool, before: int, after: int, gate: bool,
) -> Tensor:  # fmt: skip
    image = std_norm(image) if norm else image
    image = image if expand is None else F.conv2d(image, expand[..., None, None], bias)
    image = F.conv2d(_gelu_first(image, before), depthwise, padding=1, groups=len(depthwise))
    image = _gelu_first(image, after)
    if gate:
        first, second = image.chunk(2, 1)
        image = F.gelu(first) * second
    image = image if project is None else F.conv2d(image, project[..., None, None])
    return image if add is None else image + add


def _gelu_first(image: Tensor, count: int) -> Tensor:
    if count >= image.shape[1]:
        return F.gelu(image)
    return torch.cat([F.gelu(image[:, :count]), image[:, count:]], 1) if count else image


def _widened(tensor: Any) -> Any:
    """On the CPU, bf16 is for dense convolutions alone. The kernels between them are faster in float32."""
    return (
        tensor.float() if tensor is not None and tensor.is_cpu and tensor.dtype == torch.bfloat16 else tensor
    )
