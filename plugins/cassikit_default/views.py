"""The ways in which the denoiser can be shown one scene. Their errors differ, so their mean is better."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor


class View(NamedTuple):
    """Upside down or not, and moved by some pixels against the denoiser's grid."""

    flipped: bool = False
    down: int = 0
    right: int = 0

    def __call__(self, images: Tensor) -> Tensor:
        images = images.flip(2) if self.flipped else images
        if not self.down and not self.right:
            return images
        return F.pad(images, (self.right, 0, self.down, 0), "replicate")

    def back(self, images: Tensor, shape: tuple[int, int]) -> Tensor:
        """The inverse, for a scene of this shape. The images may have been padded at their ends."""
        images = images[..., self.down : self.down + shape[0], self.right : self.right + shape[1]]
        return images.flip(2) if self.flipped else images


VIEWS = (View(), View(True, 0, 3), View(False, 3, 5), View(True, 5, 6))
