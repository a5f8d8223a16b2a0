"""`train`: from flags to a running loop."""

import logging
import math
import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from numpy.typing import ArrayLike

from cassikit import __version__
from cassikit.assembly import Factory, factories
from cassikit.camera.flags import make_camera
from cassikit.camera.model import Camera
from cassikit.errors import CassiError, unknown
from cassikit.method import Method, mask_digest
from cassikit.operators.noise import Noise
from cassikit.operators.single import SingleDisperser
from cassikit.runtime import distributed
from cassikit.runtime.device import compile_denoisers, describe_device, pick_device, pick_precision
from cassikit.runtime.recompute import recompute_denoisers
from cassikit.runtime.state import seeded
from cassikit.selection import Name, Selection, find_weights
from cassikit.spec import Spec, validate
from cassikit.training.batches import Batches
from cassikit.training.cameras import ANY_GRID, Cameras
from cassikit.training.data import SIDE, Split
from cassikit.training.folder import Record, RunFolder
from cassikit.training.learner import Learner
from cassikit.training.loop import Budget, Loop, Position
from cassikit.training.patches import Patches
from cassikit.training.recipes import RECIPES, Recipe
from cassikit.training.validation import Validation
from cassikit.weights import load_weights

logger = logging.getLogger(__name__)

DEFAULT_MINUTES = 5
PAPER_STEPS = 200 * 5000
FINE_TUNING_RATE = 0.3
GPU_BATCH = 32
#: A held leg is part of a long run, which wants a lower rate, a longer average and less of the early loss.
HELD = {"rate": 1e-3, "ema": 0.999, "early": 0.25}


@dataclass(frozen=True)
class Trained:
    """The best weights of a run, as a method and as a file, and every validation on the way."""

    method: Method
    weights: Path
    history: list[Record]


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
    mask: Name | ArrayLike | None = None,
    camera: Name | Camera | None = None,
    bands: int | None = None,
    step: float | None = None,
    direction: str | None = None,
    wavelengths: Name | Sequence[float] | None = None,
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
    if recipe not in RECIPES:
        raise unknown("recipe", recipe, RECIPES)
    if any(limit is not None and not 0 < limit < math.inf for limit in (minutes, steps, checkpoint_every)):
        raise CassiError("--minutes, --steps and --checkpoint-every must be more than 0.")
    if minutes is None and steps is None:
        steps, minutes = (PAPER_STEPS, None) if recipe == "paper" else (None, DEFAULT_MINUTES)
    chosen_device = pick_device(device)
    setting = make_camera(mask, camera, bands, step, direction, wavelengths, scene_shape=(SIDE, SIDE))
    operator = setting.operator().upright().to(chosen_device)
    if not isinstance(operator, SingleDisperser):
        raise CassiError("Training simulates a single disperser. Train without --camera: weights carry over.")
    noise = Noise.parse(noise) if isinstance(noise, str) else noise or setting.noise
    cameras = Cameras(operator, noise, mask is not None or camera is not None, any_camera)
    selection = Selection(method, framework, denoiser, stages, options or {}, weights)
    with seeded(seed), ExitStack() as stack:
        model = _starting_point(selection, recipe, cameras)

        asked = {"rate": rate, "batch": batch, "patch": patch, "hold": hold}
        first_plan = validate(Recipe, _plan(RECIPES[recipe], asked, model, chosen_device), "train")
        split, folder = Split.find(data, val, binning, scale), RunFolder(Path(out))
        setup = {
            **model.spec.settings(),
            **split.hashes(),
            **asked,
            "weights": model.weights_sha256,
            "mask": mask_digest(operator) if cameras.own_mask else None,
            "geometry": [operator.shifts.tolist(), list(operator.wavelengths), any_camera],
            "noise": noise and str(noise),
            "bin": binning,
            "scale": scale,
            "recipe": recipe,
            "budget": [minutes, steps],
            "seed": seed,
        }
        inputs = [*setting.files, *(scene.path for scene in (*split.training, *split.validation))]
        saved = stack.enter_context(folder.opened(setup, [*inputs, weights and find_weights(weights)], force))
        choices = saved["choices"] if saved else {}
        plan = Recipe(**choices["recipe"]) if saved else first_plan
        precision = choices.get("precision", precision) if precision == "auto" else precision
        compile = choices.get("compile", compile) if compile == "auto" else compile

        learner = Learner(model, plan, chosen_device, pick_precision(precision, chosen_device, model, True))
        compiled = compile_denoisers(model, compile, chosen_device, long_job=True)
        if recompute:
            recompute_denoisers(model)
        choices = {
            "recipe": plan.model_dump(),
            "precision": learner.precision,
            "compile": compile if compiled else "off",
        }
        learner.average.card = choices | {
            "data": [scene.name for scene in split.training] or "generated scenes",
            "validation": [scene.name for scene in split.validation] or "generated scenes",
            "started_from": model.card or None,
            "mask_sha256": mask_digest(operator)
            if cameras.own_mask or not model.network.reads_mask
            else None,
            "wavelengths": None if any_camera else list(operator.wavelengths),
            "ranges": cameras.ranges(),
            "noise": setup["noise"],
            "seed": seed,
            "hardware": describe_device(chosen_device),
            "versions": {"cassikit": __version__, "torch": str(torch.__version__)},
        }
        budget, position = Budget(steps, minutes), Position(**saved["position"]) if saved else Position()
        if saved:
            logger.info("resuming from step %d", position.step)
            learner.load_state_dict(saved["learner"])

        if position.validated < budget.validations:
            grid = ANY_GRID if any_camera else operator.wavelengths
            scenes, generated = split.store(folder.scenes, grid, plan.varied)
            patches = Patches(
                scenes, generated, grid, plan.varied, model.spec.scaling == "auto", chosen_device
            )
            batches = Batches(patches, cameras, plan, model, _steps_before(model.card))
            validation = Validation(split.validation_cubes(operator.wavelengths), cameras, model)
            loop = Loop(
                learner, batches, validation, folder, budget, position, seed, setup, choices, checkpoint_every
            )
            loop.save()
            if weights is not None and not position.history and not plan.hold:
                loop.validate()  # So that fine-tuning can only improve on its start.
            loop.run()
            distributed.collect([None])  # Wait until process 0 has written the weights.
            shutil.rmtree(folder.scenes, ignore_errors=True)
    if not folder.weights.exists():
        raise CassiError(f"{folder.path} has no weights with a finite score. Train again in another --out.")
    load_weights(learner.average, folder.weights)
    return Trained(learner.average.requires_grad_(True), folder.weights, position.records)


def _starting_point(selection: Selection, recipe: str, cameras: Cameras) -> Method:
    """The method to train: the given weights, or fresh ones with the recipe's options."""
    camera = cameras.camera
    if selection.weights is not None:
        model = selection.load()
    else:
        spec = selection.spec()
        fast = {
            key: value
            for factory in factories(spec, selection.classes).values()
            for key, value in getattr(factory, "fast_options", {}).items()
            if recipe == "fast" and key not in spec.settings()
        }
        model = replace(selection, options=fast | dict(selection.options)).build(camera.bands)
    if not model.learned:
        raise CassiError(f"{model.name} has no weights to train. Run it as it is.")
    if cameras.any_camera and not model.network.any_bands:
        raise CassiError(f"{model.name} is built for one band count. Leave out --any-camera.")
    card, model.card = model.card, {}  # Fine-tuning is how weights leave the mask that they were trained for.
    if reason := model.misfit(camera):
        raise CassiError(f"{model.name} does not fit this camera: {reason}.")
    model.card = card
    return model


def _plan(recipe: Recipe, asked: Mapping[str, Any], start: Method, device: torch.device) -> dict[str, Any]:
    """The recipe's fields for this run. A leg that follows a held one keeps its settings."""
    plan, earlier = recipe.model_dump(), start.card.get("recipe", {})
    fine_tuning = start.weights_sha256 is not None
    if earlier.get("hold") and earlier["name"] == recipe.name:
        plan = earlier | {"grow": 0}
    elif recipe.name == "fast":
        if asked["hold"]:
            plan |= HELD
        elif fine_tuning:
            plan["rate"] *= FINE_TUNING_RATE
        if fine_tuning:
            plan["grow"] = 0
        if device.type == "cuda":
            plan["batch"] = GPU_BATCH
    return plan | {key: value for key, value in asked.items() if value is not None}


def _steps_before(card: Mapping[str, Any] | None) -> int:
    """The steps of the held legs that led to these weights."""
    if not card or not card.get("recipe", {}).get("hold"):
        return 0
    return card["step"] + _steps_before(card.get("started_from"))
