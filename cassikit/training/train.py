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
    """Train a method in the folder `out`, or resume that run. The arguments are the command's flags."""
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
