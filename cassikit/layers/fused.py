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


def pointwise(image: Tensor, weight: Tensor, add: Tensor | None = None) -> Tensor:
    """A 1×1, plus `add`. The weight is `(O, C)`, `(O, C, 1, 1)`, or `(N, O, C)` for one per image."""
    matrices = (weight if weight.ndim == 3 else weight.flatten(1)[None]).mT
    added = None if add is None else _pixels(add).flatten(1, 2)
    out = _matmul(_pixels(image).flatten(1, 2), _widened(matrices), added)
    return out.unflatten(1, image.shape[2:]).permute(0, 3, 1, 2)


def gram(a: Tensor, b: Tensor) -> Tensor:
    """The `(N, C, D)` sums over all pixels of the products of two images' channels, in full precision."""
    return _gram(_pixels(a).flatten(1, 2), _pixels(b).flatten(1, 2))


def cosines(pair: Tensor, weights: Tensor | None = None) -> Tensor:
    """The `(N, C, C)` cosines between the channels of the two halves of `(N, 2C, H, W)`, over all pixels.

    `weights`, `(N, 1, H, W)`, first multiplies both halves.
    """
    pixels, half = _pixels(pair).flatten(1, 2), pair.shape[1] // 2
    squared = torch.ones_like(pixels[..., :1]) if weights is None else _pixels(weights).flatten(1, 2).square()
    if kernels.usable(pixels, squared):
        products, squares = _PairedGram.apply(pixels, squared)
    else:
        weighted = pixels * squared.to(torch.promote_types(squared.dtype, torch.float32))
        products, squares = _gram(weighted[..., :half], pixels[..., half:]), (weighted * pixels).sum(1)
    inverse = squares.clamp_min(1e-24).rsqrt()
    return products * inverse[:, :half, None] * inverse[:, None, half:]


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
    whole = not (norm or gate) if expand is None else project is not None or not gate
    if whole and kernels.usable(pixels := _pixels(image), depthwise):
        from cassikit.kernels.separable import Separable
        from cassikit.kernels.simd import LANES

        def columns(matrix: Tensor) -> Tensor:
            """Transposed, and for a gate with both halves starting on a whole vector."""
            if not gate:
                return _widened(matrix).T
            halves = _widened(matrix).T.unflatten(1, (2, -1))
            return F.pad(halves, (0, -halves.shape[2] % LANES)).flatten(1)

        if expand is not None:
            expand = columns(expand if bias is None else torch.cat([expand, bias[:, None]], 1))
        project = None if project is None else _widened(project).T
        added = None if add is None else _pixels(add)
        if gate and before > (half := len(depthwise) // 2):
            before += -half % LANES
        switches = norm, before, after, gate
        out = Separable.apply(pixels, expand, columns(depthwise.flatten(1)), project, added, switches)
        return out.permute(0, 3, 1, 2)

    image = std_norm(image) if norm else image
    image = image if expand is None else F.conv2d(image, expand[..., None, None], bias)
    image = _gelu_first(
        F.conv2d(_gelu_first(image, before), depthwise, padding=1, groups=len(depthwise)), after
    )
    if gate:
        first, second = image.chunk(2, 1)
        image = F.gelu(first) * second
    image = image if project is None else F.conv2d(image, project[..., None, None])
    return image if add is None else image + add


def _gelu_first(image: Tensor, count: int) -> Tensor:
    if count >= image.shape[1]:
        return F.gelu(image)
    return torch.cat([F.gelu(image[:, :count]), image[:, count:]], 1) if count else image


def _widened(tensor: Tensor) -> Tensor:
    """On the CPU, bf16 is for dense convolutions alone. The kernels between them are faster in float32."""
    return tensor.float() if tensor.dtype == torch.bfloat16 and tensor.device.type == "cpu" else tensor


def _pixels(image: Tensor) -> Tensor:
    return _widened(image).permute(0, 2, 3, 1).contiguous()


def _matmul(pixels: Tensor, matrices: Tensor, add: Tensor | None = None) -> Tensor:
    if kernels.usable(pixels, matrices):
        return _Pointwise.apply(pixels, matrices, add)
    product = pixels @ (matrices[0] if len(matrices) == 1 else matrices)
    return product if add is None else product + add


def _gram(a: Tensor, b: Tensor) -> Tensor:
    if kernels.usable(a, b):
        return _Gram.apply(a, b)
    with torch.autocast(a.device.type, enabled=False):
        dtype = torch.promote_types(a.dtype, torch.float32)
        return a.to(dtype).mT @ b.to(dtype)


class _Pointwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pixels: Tensor, matrices: Tensor, add: Tensor | None) -> Tensor:
        from cassikit.kernels import matmul

        ctx.save_for_backward(pixels, matrices)
        return matmul.pointwise(pixels, matrices, add)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (pixels, matrices), needs, grad = ctx.saved_tensors, ctx.needs_input_grad, grad.contiguous()
        return (
            _matmul(grad, matrices.mT) if needs[0] else None,
            _gram(pixels, grad).sum_to_size(matrices.shape) if needs[1] else None,
            grad if needs[2] else None,
        )


class _PairedGram(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pixels: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        from cassikit.kernels import matmul

        ctx.save_for_backward(pixels, weights)
        return matmul.paired_gram(pixels, weights)

    @staticmethod
    def backward(ctx: Any, of_products: Tensor, of_squares: Tensor) -> tuple[Tensor, Tensor]:
        (pixels, weights), half = ctx.saved_tensors, of_products.shape[1]
        corner = F.pad(of_products, (half, 0, 0, half))
        unweighted = _matmul(pixels, corner + corner.mT + torch.diag_embed(2 * of_squares))
        return unweighted * weights, (unweighted * pixels).sum(2, keepdim=True) / 2


class _Gram(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        from cassikit.kernels import matmul

        ctx.save_for_backward(a, b)
        return matmul.gram(a, b)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        a, b = ctx.saved_tensors
        return _matmul(b, grad.mT), _matmul(a, grad)
