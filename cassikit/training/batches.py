"""Training batches: patches, their cameras and their frames."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from cassikit.methods.method import Method
from cassikit.operators.base import Operator
from cassikit.runtime.distributed import rank
from cassikit.training.cameras import Cameras
from cassikit.training.patches import Patches
from cassikit.training.recipes import Recipe


class Batch(NamedTuple):
    frames: Tensor
    camera: Operator
    cubes: Tensor


@dataclass
class Batches:
    """Makes each step's batch from the seed and the step alone, so that a resumed run sees the same data.

    `steps_before` counts the steps of earlier legs, whose data this one does not repeat.
    """

    patches: Patches
    cameras: Cameras
    recipe: Recipe
    method: Method
    seed: int
    steps_before: int

    def generator(self, step: int) -> np.random.Generator:
        return np.random.default_rng((self.seed, rank(), self.steps_before + step))

    def draw(self, rng: np.random.Generator, progress: float) -> Batch:
        count, camera = self._camera(rng, progress)
        cubes = self.patches.draw(rng, count, *camera.scene_shape, camera.wavelengths)
        return Batch(*self.cameras.measure(rng, cubes, camera))

    def _camera(self, rng: np.random.Generator, progress: float) -> tuple[int, Operator]:
        recipe, whole = self.recipe, self.cameras.camera
        count, height, width = recipe.batch, recipe.patch, recipe.patch
        wrap = rng.random() < recipe.wrap
        if recipe.toward_end(progress) > 1 - recipe.finish:
            count, height, width, wrap = max(1, count // 4), 2 * height, 3 * width, False
        elif recipe.wrap and not wrap:
            height, width = max(1, height // 2), 2 * width
            if self.cameras.any_camera and rng.random() < 0.2:  # Any shape, down to a narrow scene.
                width = round(width / 16 ** rng.random())
                height = max(height, min(4 * height, recipe.patch**2 // width))
        if self.cameras.own_mask:
            height, width = min(height, whole.scene_shape[0]), min(width, whole.scene_shape[1])
        camera = self.cameras.draw(rng, count, height, width, wrap)
        if not self.cameras.cuts_patches:  # As many pixels as the patches would have had.
            count = max(1, count * height * width // math.prod(camera.scene_shape))
        return (1, whole) if needs_whole_camera(self.method, camera) else (count, camera)


def needs_whole_camera(method: Method, part: Operator) -> bool:
    """Whether a network learns its mask, or needs a size that this part of the camera does not have."""
    return not method.network.reads_mask or method.network.misfit(part) is not None
