"""`mask design`: a binary mask that suits a method and a data set."""

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cassikit.camera.geometry import Wavelengths
from cassikit.camera.options import CameraOptions
from cassikit.errors import CassiError
from cassikit.files.atomic import atomic
from cassikit.files.outputs import Output, check_suffix, claim
from cassikit.limits import check_cube_size
from cassikit.methods.method import Method
from cassikit.methods.selection import Name, Selection
from cassikit.operators.directions import turn_shape
from cassikit.operators.noise import Noise
from cassikit.operators.single import SingleDisperser
from cassikit.progress import track
from cassikit.runtime.runner import Runner
from cassikit.runtime.state import evaluating, seeded
from cassikit.training.apertures import Aperture, descend
from cassikit.training.cameras import Cameras
from cassikit.training.data import SIDE, Split
from cassikit.training.patches import Patches
from cassikit.training.plan import Plan
from cassikit.training.validation import Validation

logger = logging.getLogger(__name__)

LARGEST_ELEMENT = 8
#: The descent is scored on the validation scenes this many times.
CHECKS = 6


@dataclass(frozen=True)
class DesignedMask:
    """A binary mask, and the method's PSNR on the validation scenes.

    Attributes:
        mask: `(H, W)`, with 1 where it is open.
        psnr: the score with this mask, in dB.
        random_psnr: the score with the random tile that the search began with.
    """

    mask: NDArray[np.float32]
    psnr: float
    random_psnr: float


def design_mask(
    method: Name | Method | None = None,
    *,
    out: Name | None = None,
    size: tuple[int, int] = (SIDE, SIDE),
    element: int = 1,
    open_share: float = 0.5,
    framework: str | None = None,
    denoiser: str | None = None,
    stages: int | None = None,
    options: Mapping[str, Any] | None = None,
    weights: Name | None = None,
    data: Name | None = None,
    val: Name | None = None,
    binning: int = 1,
    scale: float | None = None,
    bands: int | None = None,
    step: float | None = None,
    direction: str | None = None,
    wavelengths: Wavelengths | None = None,
    noise: str | Noise | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    device: str = "auto",
    seed: int = 0,
    force: bool = False,
) -> DesignedMask:
    """Design a binary mask for a single disperser. The method's weights are left as they are.

    Args:
        method: the method to design for. By default the one that `reconstruct` would choose.
        out: a `.png` or `.bmp` file for the mask, which has one bit a pixel.
        size: its rows and columns, in sensor pixels.
        element: the side of one element, in sensor pixels.
        open_share: the share of the elements that pass light.
        framework: a registered framework, in place of `method`.
        denoiser: a registered denoiser, to go in that framework.
        stages: the stage count.
        options: spec fields to override, as `--set` does.
        weights: registered weights, a weights file or a run's folder.
        data: the scenes to design on. By default, generated scenes.
        val: the scenes on which the best mask is chosen. By default, a tenth of `data`.
        binning: average the scenes over squares of this side.
        scale: the stored value that stands for 1. By default it is found for the whole set.
        bands: the band count. By default that of the wavelengths, or else 28.
        step: the shift from one band to the next, in pixels. By default 2.
        direction: the way that longer wavelengths move: `right` (the default), `left`, `down` or `up`.
        wavelengths: a list in nm, a file that holds one, or `"FIRST:LAST"`.
        noise: `gaussian:SIGMA`, `shot:BITS` or a `Noise`.
        minutes: the budget for the descent. By default 5.
        steps: the budget in steps, which makes a design repeatable.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        seed: the seed of everything random.
        force: replace files that are in the way.

    Returns:
        The mask, with its score and a random one's.

    Raises:
        CassiError: if the method does not read the mask, or gives no gradient for it.
    """
    if not (1 <= element <= LARGEST_ELEMENT and 0.05 <= open_share <= 0.95 and min(size) >= 1):
        raise CassiError(
            f"Give an --element from 1 to {LARGEST_ELEMENT}, an --open-share from 0.05 to 0.95 "
            "and a --size above 0."
        )
    check_cube_size(*size, 1, "The mask")
    if out:
        check_suffix(out, ".png", ".bmp")
    plan, split = Plan(minutes=minutes, steps=steps), Split.find(data, val, binning, scale)
    camera = (
        CameraOptions(None, None, bands, step, direction, wavelengths).make((SIDE, SIDE)).with_noise(noise)
    )
    operator = camera.operator()
    chosen = Selection(method, framework, denoiser, stages, options or {}, weights).load_for(operator)
    if not chosen.network.reads_mask:
        raise CassiError(f"{chosen.name} never reads the mask, so none can be designed for it.")
    with claim([Output(Path(out), named=True)] if out else [], split.files, force):
        runner = Runner(chosen, device)
        upright = operator.upright().to(runner.device)
        assert isinstance(upright, SingleDisperser)
        aperture = Aperture(upright, element, open_share)
        with seeded(seed, runner.device):
            scores, psnr, random_psnr = _search(aperture, runner, split, camera.noise, plan, seed)
        mask = operator.turn_back(aperture.mask(scores, *turn_shape(size, operator.direction))).cpu().numpy()
        if out:
            from PIL import Image

            with atomic(out) as scratch:
                Image.fromarray(mask > 0).save(scratch)
    return DesignedMask(mask, psnr, random_psnr)


def _search(
    aperture: Aperture, runner: Runner, split: Split, noise: Noise | None, plan: Plan, seed: int
) -> tuple[Tensor, float, float]:
    """The best tile, its PSNR and that of white noise. The descent begins at the best of the starts."""
    camera, method, rng = aperture.camera, runner.method, np.random.default_rng(seed)
    cubes, tried = split.validation_cubes(camera.wavelengths), []

    def check(scores: Tensor) -> None:
        cameras = Cameras(camera.replace(mask=aperture.mask(scores, SIDE, SIDE)), noise, True, False)
        tried.append((Validation(cubes, cameras, method)(runner).psnr, scores))

    def best() -> tuple[float, Tensor]:
        return max(tried, key=lambda pair: pair[0])

    for scores in track(list(aperture.starts(rng)), "Trying patterns"):
        check(scores.to(runner.device))
    logger.info("The best pattern gives %.2f dB, and a random one %.2f.", best()[0], tried[0][0])
    with TemporaryDirectory() as folder, evaluating(method), torch.enable_grad():
        pools = split.store(Path(folder), camera.wavelengths, True)
        patches = Patches(pools, camera.wavelengths, True, method.spec.scaling == "auto", runner.device)
        start, checks, done = time.monotonic(), 0, 0.0

        def progress(step: int) -> float:
            nonlocal done
            return (done := plan.progress(step, time.monotonic() - start))

        for scores in descend(aperture, best()[1], method, patches, noise, rng, progress):
            if done * CHECKS >= checks + 1:
                check(scores)
                checks += 1
                logger.info("%.0f%%: validation %.2f dB", 100 * done, tried[-1][0])
        check(scores)
    return best()[1], best()[0], tried[0][0]
