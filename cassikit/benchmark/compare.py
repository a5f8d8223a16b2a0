"""`compare`: train several methods on one budget, and score them alike."""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from cassikit.benchmark import outputs
from cassikit.benchmark.candidates import Candidate
from cassikit.benchmark.experiment import Experiment, Variant
from cassikit.benchmark.leaderboard import Comparison, Run, write_leaderboard
from cassikit.benchmark.scoring import Scorer
from cassikit.benchmark.workload import Workload
from cassikit.camera.options import CameraOptions
from cassikit.errors import CassiError
from cassikit.files.outputs import HIDDEN
from cassikit.methods.method import Method
from cassikit.methods.selection import Name, Selection
from cassikit.metrics import check_definition
from cassikit.pictures.report import check_figure_format, file_stems
from cassikit.pictures.tables import write_text
from cassikit.plugin.interfaces import Unfolding
from cassikit.runtime.device import describe_device, pick_device
from cassikit.runtime.distributed import rank
from cassikit.runtime.runner import Runtime
from cassikit.training.data import Split
from cassikit.training.events import check_tracker
from cassikit.training.run import Run as TrainingRun


@dataclass
class _Job:
    variant: Variant
    seed: int
    label: str
    folder: Path

    @property
    def marker(self) -> Path:
        """It is left behind if this run fails, or the process dies during it."""
        return self.folder / HIDDEN / "running"


def compare(
    experiment: Name,
    out: Name,
    *,
    device: str = "auto",
    precision: str = "auto",
    compile: str = "auto",
    log: str | None = None,
    figures: str = "png",
    force: bool = False,
    **changes: Any,
) -> Comparison:
    """Train several methods on one budget and rank them, or resume doing so.

    A run that fails goes into the results' `failures`, and the others carry on.

    Args:
        experiment: the experiment's TOML file.
        out: the folder for the runs and the leaderboard.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        precision: `auto`, `fp32` or `bf16`.
        compile: whether to use `torch.compile`: `auto`, `on` or `off`.
        log: also log each run to `tensorboard` or `wandb`.
        figures: the format of the report's figures, `png` or `pdf`.
        force: replace files that are in the way.
        changes: fields that replace the file's, such as `minutes` or `data`.

    Returns:
        The results, with a row for each variant and seed.

    Raises:
        CassiError: if the file is not valid, a test scene is also trained on, or no run gives a row.
    """
    plan = Experiment.read(
        Path(experiment), {key: value for key, value in changes.items() if value is not None}
    )
    check_definition(plan.metric)
    check_figure_format(figures)
    if log:
        check_tracker(log)
    out, jobs = Path(out), _jobs(plan, Path(out))
    camera = CameraOptions(plan.mask, plan.camera, plan.bands, plan.step, plan.direction, plan.wavelengths)
    workload = Workload(
        camera,
        plan.test,
        count=plan.scenes,
        binning=plan.bin,
        scale=plan.scale,
        crop=plan.crop,
        noise=plan.noise,
    )
    runtime, split = Runtime(device, precision, compile), _split(plan, workload)
    machine = describe_device(pick_device(device))
    comparison = Comparison(protocol=workload.prepare(plan.metric), machine=machine, experiment=plan)
    scorer = Scorer(workload, plan.metric, False, runtime, pictured=1)

    def run(job: _Job) -> Run:
        """Train and score. A method with nothing to learn is scored as it is, for reference."""
        selection, history, aids = job.variant.selection, [], ""
        if selection.build(workload.camera.bands).learned:
            selection, schedule = plan.selection(job.variant), plan.plan(job.variant)
            # Some networks learn the mask into their weights, so all train on the one they are tested on.
            camera = workload.case(0).camera
            training = TrainingRun(
                selection,
                camera.operator(),
                split,
                schedule,
                runtime,
                camera.noise,
                camera.files,
                seed=job.seed,
            )
            write_text(job.marker, "")
            trained = training.train(job.folder, force=force, log=log)
            job.marker.unlink(missing_ok=True)
            selection, history = Selection(weights=trained.weights), trained.history
            aids = _aids(trained.method)
        return Run(
            **dict(scorer.score(Candidate(job.label, selection))),
            variant=job.variant.label,
            training_seed=job.seed,
            aids=aids,
            steps=history[-1].step if history else 0,
            minutes=history[-1].seconds / 60 if history else 0,
            curve=[(at.step, at.seconds / 60, at.psnr) for at in history if math.isfinite(at.psnr)],
        )

    illustrations = ["training", "quality-time", "scene"]
    with outputs.report_folder(out, illustrations, figures, [], [experiment, *workload.files], force):
        outputs.fill(comparison, {job.label: partial(run, job) for job in jobs}, out)
        if rank() == 0:
            write_leaderboard(comparison, scorer.pictures, out, figures)
    return comparison


def _aids(method: Method) -> str:
    """Which of the two aids that decide a short run a method was trained with."""
    network, given = method.network, method.spec.head_start
    stages = (given or isinstance(network, Unfolding)) and method.card["recipe"]["early"]
    aids = {"start": given or network.gaussian_start, "stages": stages}
    return ", ".join(aid for aid, used in aids.items() if used)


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
            jobs.append((turn, _Job(variant, seed, label, folder)))
    # A run that took the process down, for want of memory say, must not block the others each time.
    return [job for _, job in sorted(jobs, key=lambda pair: (pair[1].marker.exists(), pair[0]))]


def _split(plan: Experiment, workload: Workload) -> Split:
    """The scenes to train and validate on, none of which may be a test scene."""
    split = Split.find(plan.data, plan.val, 1, plan.scale)
    tested = {scene.sha256: scene for scene in workload.scenes}
    for flag, scenes in (("--data", split.training), ("--val" if plan.val else "--data", split.validation)):
        for scene in scenes:
            if twin := tested.get(scene.sha256):
                raise CassiError(
                    f"The test scene {twin.path} is also in {flag}, as {scene.path}. Keep them apart."
                )
    return split
