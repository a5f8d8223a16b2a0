"""GELU on its own, for which torch takes several times as long on AVX2."""

from typing import Any

from torch import Tensor

from cassikit.kernels import Kernel, check
from cassikit.kernels.launch import empty, flat_pixels, kernel, per_worker, to_image, to_pixels
from cassikit.kernels.matmul import share
from cassikit.kernels.pointwise import load_some, store_some
from cassikit.kernels.simd import LANES
from cassikit.kernels.tiles import gelu


class Gelu(Kernel):
    """`layers.gelu`."""

    def forward(self, image: Tensor) -> Tensor:
        check(image, None, None, None, None)
        return _run(image, None)

    def backward(self, grad: Tensor, image: Tensor) -> tuple[Tensor]:
        return (_run(image, grad),)


def _run(image: Tensor, grad: Tensor | None) -> Tensor:
    out = empty(*to_pixels(image).shape)
    _gelu(per_worker(), flat_pixels(image), flat_pixels(grad), out.view(-1))
    return to_image(out)


@kernel
def _gelu(worker: int, workers: Any, values: Any, grad: Any, out: Any) -> None:
    """GELU or, if there is a gradient, that times its slope."""
    for vector in share(-(-len(values) // LANES), worker, len(workers)):
        at = vector * LANES
        x, count = load_some(values, at, len(values) - at), len(values) - at
        store_some(out, at, gelu(x)[1] * load_some(grad, at, count) if len(grad) else gelu(x)[0], count)
