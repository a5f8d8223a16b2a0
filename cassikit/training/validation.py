"""Scoring weights during training."""

import math
import statistics
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cassikit.methods.method import Method
from cassikit.metrics import WINDOW, psnr, sam, ssim
from cassikit.runtime import distributed
from cassikit.runtime.runner import Runner
from cassikit.training.batches import needs_whole_camera
from cassikit.training.cameras import Cameras
from cassikit.training.data import SIDE


class Scores(NamedTuple):
    psnr: float
    ssim: float
    sam: float


class Validation:
    """Measures the middle of each cube once, and gives a method's mean scores on those frames."""

    def __init__(self, cubes: list[Tensor], cameras: Cameras, method: Method) -> None:
        whole = cameras.camera
        generator = torch.Generator(whole.mask.device).manual_seed(0)
        self.cases = []
        for cube in distributed.share(cubes):
            height, width = (
                min(*sides, SIDE) for sides in zip(cube.shape[1:], whole.scene_shape, strict=True)
            )
            camera = whole.replace(mask=whole.mask[..., :height, :width])
            if not cameras.cuts_patches or needs_whole_camera(method, camera):
                camera, cube = whole, F.interpolate(cube[None], whole.scene_shape, mode="area")[0]
            else:
                top, left = (cube.shape[1] - height) // 2, (cube.shape[2] - width) // 2
                cube = cube[:, top : top + height, left : left + width]
            frame = camera(cube[None].to(camera.mask))
            self.cases.append((cameras.noise(frame, generator) if cameras.noise else frame, camera, cube))

    def __call__(self, runner: Runner) -> Scores:
        scores = [_scores(runner(frame, camera)[0], cube) for frame, camera, cube in self.cases]
        return Scores(*map(statistics.fmean, zip(*distributed.collect(scores), strict=True)))


def _scores(estimate: Tensor, truth: Tensor) -> Scores:
    if not estimate.isfinite().all():
        return Scores(math.nan, math.nan, math.nan)
    similarity = ssim(estimate, truth) if min(truth.shape[1:]) >= WINDOW else math.nan
    return Scores(psnr(estimate, truth), similarity, sam(estimate, truth))
