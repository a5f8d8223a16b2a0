"""`train`: its keywords, as a `Run`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cassikit.camera.geometry import Wavelengths
from cassikit.camera.model import Camera
from cassikit.camera.options import CameraOptions
from cassikit.files.sources import Source
from cassikit.methods.selection import Name, Selection
from cassikit.methods.spec import Spec
from cassikit.operators.noise import Noise
from cassikit.plugin.constructors import Factory
from cassikit.runtime.runner import Runtime
from cassikit.training.data import SIDE, Split
from cassikit.training.plan import Plan
from cassikit.training.run import Run, Trained


def train(
    method: Name | Spec | None = None,
    *,
    out: Name,
    framework: str | Factory | None = None,
    denoiser: str | Factory | None = None,
    stages: int | None = None,
    options: Mapping[str, Any] | None = None,
    weights: Name | None = None,
    data: Name | None = None,
    val: Name | None = None,
    binning: int = 1,
    scale: float | None = None,
    mask: Source | None = None,
    camera: Name | Camera | None = None,
    bands: int | None = None,
    step: float | None = None,
    direction: str | None = None,
    wavelengths: Wavelengths | None = None,
    noise: str | Noise | None = None,
    any_camera: bool = False,
    recipe: str = "fast",
    minutes: float | None = None,
    steps: int | None = None,
    hold: bool = False,
    rate: float | None = None,
    batch: int | None = None,
    patch: int | None = None,
    recompute: bool = False,
    checkpoint_every: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    compile: str = "auto",
    seed: int = 0,
    force: bool = False,
) -> Trained:
    """Train a method within a budget, or resume that run.

    Args:
        method: a registered name, a spec file or a `Spec`.
        out: the run's folder.
        framework: a registered framework or a class, in place of `method`.
        denoiser: a registered denoiser or a class, to go in that framework.
        stages: the stage count. By default that of the shipped weights, or the framework's own.
        options: spec fields to override, as `--set` does.
        weights: weights to go on from. Without them, training starts from scratch.
        data: a folder of scenes, or the name of a fetched data set. By default, generated scenes.
        val: the scenes on which weights are chosen. By default, a tenth of `data`.
        binning: average the scenes over squares of this side.
        scale: the stored value that stands for 1. By default it is found for the whole set.
        mask: the mask to train for. By default, generated masks in many styles.
        camera: a `camera.toml` or a `Camera`, in place of the mask and the four arguments below.
        bands: the band count. By default that of the mask or the wavelengths, or else 28.
        step: the shift from one band to the next, in pixels. By default 2.
        direction: the way that longer wavelengths move: `right` (the default), `left`, `down` or `up`.
        wavelengths: a list in nm, a file that holds one, or `"FIRST:LAST"`.
        noise: `gaussian:SIGMA`, `shot:BITS` or a `Noise`. By default the camera's, or none.
        any_camera: vary the bands, step, wavelengths and noise too.
        recipe: `fast`, or the `paper`'s.
        minutes: the budget in minutes of training steps. By default 5.
        steps: the budget in steps, which makes a run repeatable.
        hold: keep the rate level, so that a later run can go on from these weights.
        rate: the peak learning rate, in place of the recipe's.
        batch: the patches for each step and process.
        patch: the side of a patch.
        recompute: save memory by running each denoiser again in the backward pass.
        checkpoint_every: the steps between checkpoints. By default, one is written every 30 s.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        precision: `auto`, `fp32` or `bf16`.
        compile: whether to use `torch.compile`: `auto`, `on` or `off`.
        seed: the seed of everything random.
        force: replace files that are in the way, and start afresh in a folder that holds another run.

    Returns:
        The trained `method`, the path of its `weights`, and the `history` of its validations.

    Raises:
        CassiError: if the folder holds another run or is in use, or the method cannot be trained on this
            camera.
    """
    plan = Plan(recipe, minutes, steps, hold, rate, batch, patch)
    chosen = CameraOptions(mask, camera, bands, step, direction, wavelengths)
    run = Run(
        Selection(method, framework, denoiser, stages, options or {}, weights),
        chosen.make((SIDE, SIDE)).with_noise(noise),
        Split.find(data, val, binning, scale),
        plan,
        Runtime(device, precision, compile, recompute=recompute),
        own_mask=chosen.given,
        any_camera=any_camera,
        seed=seed,
    )
    return run.train(Path(out), checkpoint_every, force)
