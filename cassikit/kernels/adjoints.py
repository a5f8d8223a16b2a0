"""The backward passes of the shear's kernels, on any device. Each operation is the other's adjoint."""

from typing import Any

from torch import Tensor

from cassikit.kernels import Kernel


class SumKernel(Kernel):
    """`Shear.sum`, less its forward pass."""

    def backward(self, grad: Tensor, shear: Any, cube: Tensor, masks: Tensor) -> tuple[Tensor | None, ...]:
        of_cube = shear.spread(grad, masks).sum_to_size(cube.shape) if self.needs[1] else None
        of_masks = shear.spread(grad, cube).sum_to_size(masks.shape) if self.needs[2] else None
        return None, of_cube, of_masks


class SpreadKernel(Kernel):
    """`Shear.spread`, less its forward pass."""

    def backward(self, grad: Tensor, shear: Any, frame: Tensor, masks: Tensor) -> tuple[Tensor | None, ...]:
        of_frame = shear.sum(grad, masks).sum_to_size(frame.shape) if self.needs[1] else None
        of_masks = shear.spread(frame, grad).sum_to_size(masks.shape) if self.needs[2] else None
        return None, of_frame, of_masks
