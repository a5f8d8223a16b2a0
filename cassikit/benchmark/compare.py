"""`compare`: train several methods on one budget, and score them alike."""

import logging
import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from cassikit.benchmark import outputs
from cassikit.benchmark.entrants import Entrant
from cassikit.benchmark.experiment import Experiment, Variant
from cassikit.benchmark.leaderboard import Comparison, Run, write_leaderboard
from cassikit.benchmark.results import Failure
from cassikit.benchmark.scoring import Scorer, describe
from cassikit.benchmark.workload import Workload
from cassikit.datasets.catalogue import locate
from cassikit.errors import CassiError
from cassikit.metrics import check_definition
from cassikit.outputs import HIDDEN
from cassikit.pictures.report import check_figure_format, file_stems
from cassikit.pictures.tables import write_text
from cassikit.runtime.device import describe_device, pick_device
from cassikit.runtime.distributed import rank
from cassikit.runtime.runner import Runner
from cassikit.scenes.folder import find_scenes
from cassikit.selection import Name, Selection
from cassikit.training.run import train

logger = logging.getLogger(__name__)


@dataclass
class _Job:
    variant: Variant
    seed: int
    label: str
    folder: Path
    budget: dict[str, float]

    @property
    def marker(self) -> Path:
        """It is left behind if the process dies during this run."""
        return self.folder / HIDDEN / "running"


def compare(
    experiment: Name,
    out: Name,
    *,
    device: str = "auto",
    precision: str = "auto",
    compile: str = "auto",
    figures: str = "png",
    force: bool = False,
    **changes: Any,
) -> Comparison:
    """Run an experiment file in the folder `out`, or resume it there. `changes` replace the file's fields.

    A run that fails goes into the results' `failures`, and the others carry on.
    """
    plan = Experiment.read(
        Path(experiment), {key: value for key, value in changes.items() if value is not None}
    )
    check_definition(plan.metric)
    check_figure_format(figures)
    out, jobs = Path(out), _jobs(plan, Path(out))
    geometry = plan.model_dump(include={"bands", "step", "direction", "wavelengths"})
    workload = Workload.make(
        plan.test,
        plan.scenes,
        plan.bin,
        plan.crop,
        plan.mask,
        plan.camera,
        geometry,
        plan.noise,
        0,
        plan.scale,
    )
    runtime = {"device": device, "precision": precision, "compile": compile}
    training = _training_flags(plan, workload) | runtime | {"force": force}
    machine = describe_device(pick_device(device))
    comparison = Comparison(protocol=workload.prepare(plan.metric), machine=machine, experiment=plan)
    scorer = Scorer(
        workload,
        plan.metric,
        False,
        partial(Runner, device=device, precision=precision, compile=compile),
        pictured=1,
    )
    plates = ["training", "quality-time", "scene"]
    with outputs.report_folder(out, plates, figures, [], [experiment, *workload.files], force):
        _fill(comparison, jobs, training, scorer, out)
        if rank() == 0:
            write_leaderboard(comparison, scorer.pictures, out, figures)
    return comparison


def _fill(
    comparison: Comparison, jobs: list[_Job], training: dict[str, Any], scorer: Scorer, out: Path
) -> None:
    """Add each job's row, saving the results as each one ends."""
    for place, job in enumerate(jobs, 1):
        if rank() == 0:
            logger.info("[%d/%d] %s", place, len(jobs), job.label)
            write_text(job.marker, "")
        try:
            comparison.results.append(_run(job, training, scorer))
        except Exception as error:
            comparison.failures.append(Failure(method=job.label, error=describe(error, job.label)))
            logger.warning("%s", comparison.failures[-1].error)
        comparison.pending = [later.label for later in jobs[place:]]
        if rank() == 0:
            job.marker.unlink()
            if comparison.results:
                outputs.write_records(comparison, out)
    if not comparison.results:
        raise CassiError(outputs.failure_message(comparison.failures))


def _jobs(plan: Experiment, out: Path) -> list[_Job]:
    """Every variant's first seed comes before any second, so that a part of the work already compares."""
    variants = plan.lineup()
    stems = file_stems(variant.label for variant in variants)
    jobs = []
    for variant in variants:
        seeds = list(dict.fromkeys(variant.seeds or plan.seeds))
        for turn, seed in enumerate(seeds):
            label = f"{variant.label}, seed {seed}" if len(seeds) > 1 else variant.label
            folder = out / "runs" / stems[variant.label] / f"seed-{seed}"
            jobs.append((turn, _Job(variant, seed, label, folder, plan.budget(variant.share))))
    # A run that took the process down, for want of memory say, must not block the others each time.
    return [job for _, job in sorted(jobs, key=lambda pair: (pair[1].marker.exists(), pair[0]))]


def _training_flags(plan: Experiment, workload: Workload) -> dict[str, Any]:
    flags = plan.model_dump(include={"recipe", "batch", "patch", "scale"})
    # Some networks learn the mask into their weights, so all train on the one that they are tested on.
    flags["camera"] = workload.case(0).camera
    tested = {scene.sha256: scene for scene in workload.scenes}
    for key, data in (("data", plan.data), ("val", plan.val)):
        flags[key] = data and locate(data)[0]
        for scene in find_scenes(flags[key]) if data else []:
            if twin := tested.get(scene.sha256):
                raise CassiError(
                    f"The test scene {twin.path} is also in --{key}, as {scene.path}. Keep them apart."
                )
    return flags


def _run(job: _Job, flags: dict[str, Any], scorer: Scorer) -> Run:
    """Train and score. A method with nothing to learn is scored as it is, for reference."""
    selection, history = job.variant.selection, []
    if selection.build(scorer.workload.camera.bands).learned:
        flags = flags | job.budget | {"recipe": job.variant.recipe or flags["recipe"]}
        trained = train(
            selection.method,
            framework=selection.framework,
            denoiser=selection.denoiser,
            stages=selection.stages,
            options=selection.options,
            out=job.folder,
            seed=job.seed,
            **flags,
        )
        selection, history = Selection(weights=trained.weights), trained.history
    row = scorer.score(Entrant(job.label, selection))
    return Run(
        **dict(row),
        variant=job.variant.label,
        training_seed=job.seed,
        steps=history[-1].step if history else 0,
        minutes=history[-1].seconds / 60 if history else 0,
        curve=[(at.step, at.seconds / 60, at.psnr) for at in history if math.isfinite(at.psnr)],
    )
