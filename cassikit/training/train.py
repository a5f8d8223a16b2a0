"""`train`: its keywords, as a `Run`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cassikit.camera.geometry import Wavelengths
from cassikit.camera.model import Camera
from cassikit.camera.options import CameraOptions
from cassikit.errors import CassiError
from cassikit.files.sources import Source
from cassikit.losses import Loss
from cassikit.methods.selection import Name, Selection
from cassikit.methods.spec import Spec
from cassikit.operators.base import Operator
from cassikit.operators.noise import Noise
from cassikit.plugin.constructors import Factory
from cassikit.runtime.runner import Runtime
from cassikit.training.data import SIDE, Split
from cassikit.training.events import Callback
from cassikit.training.plan import Plan
from cassikit.training.run import Run, Trained


def train(
    method: Name | Spec | Factory | None = None,
    *,
    out: Name,
    framework: str | Factory | None = None,
    denoiser: str | Factory | None = None,
    stages: int | None = None,
    options: Mapping[str, Any] | None = None,
    weights: Name | None = None,
    data: Name | None = None,
    val: Name | None = None,
    photos: Name | None = None,
    binning: int = 1,
    scale: float | None = None,
    mask: Source | None = None,
    camera: Name | Camera | Operator | None = None,
    bands: int | None = None,
    step: float | None = None,
    direction: str | None = None,
    wavelengths: Wavelengths | None = None,
    noise: str | Noise | None = None,
    any_camera: bool = False,
    recipe: Name = "fast",
    loss: str | Loss | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    hold: bool = False,
    rate: float | None = None,
    batch: int | None = None,
    patch: int | None = None,
    recompute: bool = False,
    checkpoint_every: int | None = None,
    callbacks: Sequence[Callback] = (),
    log: str | None = None,
    device: str = "auto",
    precision: str = "auto",
    compile: str = "auto",
    seed: int = 0,
    force: bool = False,
) -> Trained:
    """Train a method within a budget, or resume that run.

    Args:
        method: a registered name, a spec file, a `Spec` or the class of an end-to-end network. Or what
            `build` or `load` returned, which is given the trained weights at the end.
        out: the run's folder.
        framework: a registered framework or a class, in place of `method`.
        denoiser: a registered denoiser, a class, or a module to copy for each stage.
        stages: the stage count. By default that of the shipped weights, or the framework's own.
        options: spec fields to override, as `--set` does.
        weights: weights to go on from. Without them, training starts from scratch.
        data: a folder of scenes, or the name of a fetched data set. By default, generated scenes.
        val: the scenes on which weights are chosen. By default, a tenth of `data`.
        photos: a folder of colour photographs to train on too. Each patch gets random, plausible spectra.
        binning: average the scenes over squares of this side.
        scale: the stored value that stands for 1. By default it is found for the whole set.
        mask: the mask to train for. By default, generated masks in many styles.
        camera: a `camera.toml`, a `Camera` or any `Operator`, in place of the mask and its geometry.
        bands: the band count. By default that of the mask or the wavelengths, or else 28.
        step: the shift from one band to the next, in pixels. By default 2.
        direction: the way that longer wavelengths move: `right` (the default), `left`, `down` or `up`.
        wavelengths: a list in nm, a file that holds one, or `"FIRST:LAST"`.
        noise: `gaussian:SIGMA`, `shot:BITS` or a `Noise`. By default the camera's, or none.
        any_camera: also vary the kind of camera, its geometry, the lamp, the optics and the noise.
        recipe: `fast`, `gpu`, `paper`, or a TOML file like theirs.
        loss: in place of the recipe's: a name, a sum such as `"l1 + 0.1 * sam"`, or a function.
        minutes: the budget in minutes of training steps. By default 5.
        steps: the budget in steps, which makes a run repeatable.
        hold: keep the rate level, so that a later run can go on from these weights.
        rate: the peak learning rate, in place of the recipe's.
        batch: the patches for each step and process.
        patch: the side of a patch.
        recompute: save memory by running each denoiser again in the backward pass.
        checkpoint_every: the steps between checkpoints. By default, one is written every 30 s.
        callbacks: functions that are called with an `Event` after each step.
        log: also log to `tensorboard` or `wandb`.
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
    plan = Plan(recipe, minutes, steps, hold, rate, batch, patch, loss)
    files: Sequence[Path] = ()
    if isinstance(camera, Operator):
        if any(value is not None for value in (mask, bands, step, direction, wavelengths)):
            raise CassiError("An operator has its own mask and geometry. Leave out the others.")
        operator, own_mask = camera, True
        noise = Noise.parse(noise) if isinstance(noise, str) else noise
    else:
        chosen = CameraOptions(mask, camera, bands, step, direction, wavelengths)
        made = chosen.make((SIDE, SIDE)).with_noise(noise)
        operator, files, own_mask, noise = made.operator(), made.files, chosen.given, made.noise
    run = Run(
        Selection(method, framework, denoiser, stages, options or {}, weights),
        operator,
        Split.find(data, val, binning, scale, photos),
        plan,
        Runtime(device, precision, compile, recompute=recompute),
        noise=noise,
        files=files,
        own_mask=own_mask,
        any_camera=any_camera,
        seed=seed,
    )
    return run.train(Path(out), checkpoint_every, force, callbacks, log)
