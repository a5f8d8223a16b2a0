"""One training run: starting or resuming it in its folder."""

import copy
import logging
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from cassikit import __version__
from cassikit.errors import CassiError
from cassikit.methods.assembly import factories
from cassikit.methods.card import Card
from cassikit.methods.method import Method, mask_digest
from cassikit.methods.selection import Selection, find_weights
from cassikit.methods.weights import load_weights
from cassikit.operators.base import Operator
from cassikit.operators.noise import Noise
from cassikit.operators.single import SingleDisperser
from cassikit.plugin.constructors import traits
from cassikit.runtime import distributed
from cassikit.runtime.device import describe_device, pick_device
from cassikit.runtime.runner import Runtime
from cassikit.runtime.state import seeded
from cassikit.training.batches import Batches
from cassikit.training.cameras import ANY_GRID, Cameras
from cassikit.training.data import Split
from cassikit.training.events import Callback, check_tracker, tracker
from cassikit.training.folder import Record, RunFolder
from cassikit.training.learner import Learner
from cassikit.training.loop import Loop, Position
from cassikit.training.patches import Patches
from cassikit.training.plan import Plan, steps_before
from cassikit.training.recipes import Recipe
from cassikit.training.validation import Validation

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    """The result of a run.

    Attributes:
        method: the best weights, ready to run.
        weights: their file.
        history: every validation on the way.
    """

    method: Method
    weights: Path
    history: list[Record]


@dataclass(frozen=True)
class Run:
    """All that decides a run's weights. `noise`, `own_mask` and `any_camera` are those of `Cameras`.

    Attributes:
        files: the camera's files, which the run must not replace.
    """

    selection: Selection
    operator: Operator
    split: Split
    plan: Plan
    runtime: Runtime
    noise: Noise | None = None
    files: Sequence[object] = ()
    own_mask: bool = True
    any_camera: bool = False
    seed: int = 0

    def train(
        self,
        out: Path,
        checkpoint_every: int | None = None,
        force: bool = False,
        callbacks: Sequence[Callback] = (),
        log: str | None = None,
    ) -> Trained:
        if log:
            check_tracker(log)
        if not all(map(callable, callbacks)):
            raise CassiError("`callbacks` takes a list of functions, each of which is called with an event.")
        if checkpoint_every is not None and checkpoint_every < 1:
            raise CassiError("--checkpoint-every must be more than 0.")
        device = pick_device(self.runtime.device)
        operator = copy.deepcopy(self.operator).requires_grad_(False).upright().to(device)
        cameras = Cameras(operator, self.noise, self.own_mask, self.any_camera)
        with seeded(self.seed):
            model = self._starting_point(operator)
        recipe, folder = self.plan.recipe_for(model, device), RunFolder(out, self._setup(model, operator))
        weights = self.selection.weights and find_weights(self.selection.weights)
        with folder.opened([*self.files, *self.split.files, weights], force) as saved:
            runtime, position = self.runtime, Position()
            if saved:  # What was chosen for the machine stays, so that a resumed run is the same run.
                recipe, position = Recipe(**saved["choices"]["recipe"]), Position(**saved["position"])
                automatic = [name for name in ("precision", "compile") if vars(runtime)[name] == "auto"]
                runtime = replace(runtime, **{name: saved["choices"][name] for name in automatic})
            learner = Learner(model, recipe, runtime, self.plan.loss_for(recipe))
            learner.average.card = self._card(learner, cameras)
            if saved:
                logger.info("resuming from step %d", position.step)
                learner.load_state_dict(saved["learner"])
            if position.validated < self.plan.validations:
                validation = Validation(self.split.validation_cubes(operator.wavelengths), cameras, model)
                batches = self._batches(learner, cameras, folder)
                with ExitStack() as stack:
                    watchers = [] if distributed.rank() else list(callbacks)
                    if log and not distributed.rank():
                        settings = model.spec.settings() | recipe.model_dump()
                        watchers.append(stack.enter_context(tracker(log, out, position.step, settings)))
                    Loop(
                        learner, batches, validation, folder, self.plan, position, checkpoint_every, watchers
                    ).run()
                distributed.collect([None])  # Wait until process 0 has written the weights.
                shutil.rmtree(folder.scenes, ignore_errors=True)
        if not folder.weights.exists():
            raise CassiError(f"{out} has no weights with a finite score. Train again in another --out.")
        load_weights(learner.average, folder.weights)
        if isinstance(self.selection.method, Method):
            load_weights(self.selection.method, folder.weights)
        return Trained(learner.average.requires_grad_(True), folder.weights, position.records)

    def _starting_point(self, operator: Operator) -> Method:
        """The method to train: a copy of a built one, stored weights, or fresh ones with fast options."""
        selection = self.selection
        if isinstance(selection.method, Method):
            model = copy.deepcopy(selection.method)
        elif selection.weights is not None:
            model = selection.load()
        else:
            spec = selection.spec()
            fast = {
                key: value
                for factory in factories(spec, selection.classes).values()
                for key, value in traits(factory).fast_options.items()
                if self.plan.base.fast_options and key not in spec.settings()
            }
            model = replace(selection, options=fast | dict(selection.options)).build(operator.bands)
        if not model.learned:
            raise CassiError(f"{model.name} has no weights to train. Run it as it is.")
        if self.any_camera and not model.network.any_bands:
            raise CassiError(f"{model.name} is built for one band count. Leave out --any-camera.")
        card, model.card = model.card, {}  # Fine-tuning is how weights leave the mask they were trained for.
        if reason := model.misfit(operator):
            raise CassiError(f"{model.name} does not fit this camera: {reason}.")
        model.card = card
        return model

    def _setup(self, model: Method, operator: Operator) -> dict[str, Any]:
        """What tells this run from another. It is stored in the checkpoint."""
        optics = operator.shifts.tolist() if type(operator) is SingleDisperser else repr(operator)
        return {
            **model.spec.settings(),
            **self.split.setup(),
            **self.plan.setup(),
            "weights": model.weights_sha256,
            "mask": mask_digest(operator) if self.own_mask else None,
            "geometry": [optics, list(operator.wavelengths), self.any_camera],
            "noise": self.noise and str(self.noise),
            "seed": self.seed,
        }

    def _batches(self, learner: Learner, cameras: Cameras, folder: RunFolder) -> Batches:
        model, recipe = learner.method, learner.recipe
        grid = ANY_GRID if self.any_camera else cameras.camera.wavelengths
        pools = self.split.store(folder.scenes, grid, recipe.varied)
        patches = Patches(pools, grid, recipe.varied, model.spec.scaling == "auto", learner.device)
        return Batches(patches, cameras, recipe, model, self.seed, steps_before(model.card))

    def _card(self, learner: Learner, cameras: Cameras) -> Card:
        model, operator = learner.method, cameras.camera
        return Card(
            recipe=learner.recipe.model_dump(),
            precision=learner.precision,
            compile=learner.compile,
            data=[scene.name for scene in self.split.training] or "generated scenes",
            photos=len(self.split.photos),
            validation=[scene.name for scene in self.split.validation] or "generated scenes",
            started_from=model.card or None,
            mask_sha256=mask_digest(operator) if self.own_mask or not model.network.reads_mask else None,
            wavelengths=None if self.any_camera else list(operator.wavelengths),
            ranges=cameras.ranges(),
            kinds=cameras.kinds(),
            noise=str(cameras.noise) if cameras.noise else None,
            seed=self.seed,
            hardware=describe_device(learner.device),
            versions={"cassikit": __version__, "torch": str(torch.__version__)},
        )
