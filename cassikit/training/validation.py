"""Scoring weights during training."""

import statistics

import torch
import torch.nn.functional as F
from torch import Tensor

from cassikit.methods.method import Method
from cassikit.metrics import psnr
from cassikit.runtime import distributed
from cassikit.runtime.runner import Runner
from cassikit.training.batches import needs_whole_camera
from cassikit.training.cameras import Cameras
from cassikit.training.data import SIDE


class Validation:
    """Measures the middle of each cube once, and gives a method's mean PSNR on those frames."""

    def __init__(self, cubes: list[Tensor], cameras: Cameras, method: Method) -> None:
        whole = cameras.camera
        generator = torch.Generator(whole.mask.device).manual_seed(0)
        self.cases = []
        for cube in distributed.share(cubes):
            height, width = map(min, cube.shape[1:], whole.scene_shape, (SIDE, SIDE))
            camera = whole.replace(mask=whole.mask[..., :height, :width])
            if needs_whole_camera(method, camera):
                camera, cube = whole, F.interpolate(cube[None], whole.scene_shape, mode="area")[0]
            else:
                top, left = (cube.shape[1] - height) // 2, (cube.shape[2] - width) // 2
                cube = cube[:, top : top + height, left : left + width]
            frame = camera(cube[None].to(camera.mask))
            self.cases.append((cameras.noise(frame, generator) if cameras.noise else frame, camera, cube))

    def __call__(self, runner: Runner) -> float:
        scores = []
        for frame, camera, cube in self.cases:
            estimate = runner(frame, camera)[0]
            scores.append(psnr(estimate, cube) if estimate.isfinite().all() else float("nan"))
        return statistics.fmean(distributed.collect(scores))
