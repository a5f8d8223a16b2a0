"""Training batches: patches, their cameras and their frames."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cassikit.methods.method import Method
from cassikit.operators.base import Operator
from cassikit.runtime.distributed import rank
from cassikit.runtime.state import seeded
from cassikit.training.cameras import Cameras
from cassikit.training.patches import Patches
from cassikit.training.recipes import Recipe

#: A GPU goes round so many designs of camera, so that it can replay its work on each.
DESIGNS = 240
#: With `any_camera`, the share of the batches with true edges that are narrow scenes.
NARROW_SHARE, NARROW_SHARE_WITH_WRAP = 0.08, 0.2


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

    def draw(self, rng: np.random.Generator, step: int, progress: float) -> Batch:
        on_gpu = self.patches.device.type == "cuda"
        design = np.random.default_rng((self.seed, self.steps_before, step % DESIGNS)) if on_gpu else rng
        count, camera = self._camera(rng, design, progress)
        cubes = self.patches.draw(rng, count, *camera.scene_shape, camera.wavelengths)
        return Batch(*self.cameras.measure(rng, cubes, camera))

    def _camera(
        self, rng: np.random.Generator, design: np.random.Generator, progress: float
    ) -> tuple[int, Operator]:
        recipe, whole = self.recipe, self.cameras.camera
        count, height, width = recipe.batch, recipe.patch, recipe.patch
        wrap = design.random() < recipe.wrap
        if recipe.toward_end(progress) > 1 - recipe.finish:
            count, height, width, wrap = max(1, count // 4), 2 * height, 3 * width, False
        elif not recipe.wrap:
            width = round(recipe.aspect * width)
            if self.cameras.any_camera and design.random() < NARROW_SHARE:
                width = max(1, math.floor(height / 10 ** design.random()))
        elif not wrap:
            height, width = max(1, height // 2), 2 * width
            if self.cameras.any_camera and design.random() < NARROW_SHARE_WITH_WRAP:
                width = round(width / 16 ** design.random())
                height = max(height, min(4 * height, recipe.patch**2 // width))
        if self.cameras.own_mask:
            height, width = min(height, whole.scene_shape[0]), min(width, whole.scene_shape[1])
        camera = self.cameras.draw(rng, count, height, width, wrap, design)
        if not self.cameras.cuts_patches:  # As many pixels as the patches would have had.
            count = max(1, count * height * width // math.prod(camera.scene_shape))
        return (1, whole) if needs_whole_camera(self.method, camera) else (count, camera)


class Feed:
    """Hands out the batches. A GPU makes the next one on a stream of its own, while it works on the last."""

    def __init__(self, batches: Batches, device: torch.device) -> None:
        self.batches, self.device = batches, device
        self.stream = torch.cuda.Stream(device, priority=-1) if device.type == "cuda" else None
        self.ready: dict[int, tuple[Batch, int]] = {}

    def prepare(self, step: int, progress: float) -> None:
        if self.stream:
            with torch.cuda.stream(self.stream):
                self.ready = {step: self._draw(step, progress)}

    def take(self, step: int, progress: float) -> tuple[Batch, int]:
        """A step's batch, and a seed for all else that it draws. The last step must have finished."""
        if not self.stream or step not in self.ready:
            return self._draw(step, progress)
        torch.cuda.current_stream(self.device).wait_stream(self.stream)
        return self.ready.pop(step)

    def _draw(self, step: int, progress: float) -> tuple[Batch, int]:
        rng = self.batches.generator(step)
        with seeded(int(rng.integers(2**62)), self.device):
            return self.batches.draw(rng, step, progress), int(rng.integers(2**62))


def needs_whole_camera(method: Method, part: Operator) -> bool:
    """Whether a network learns its mask, or needs a size that this part of the camera does not have."""
    return not method.network.reads_mask or method.network.misfit(part) is not None
