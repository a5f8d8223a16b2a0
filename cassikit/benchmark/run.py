"""`bench`: any methods, on the same frames, scored alike."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cassikit.benchmark import outputs
from cassikit.benchmark.candidates import AnyMethod, Candidate, OneOrMore, gather, listed
from cassikit.benchmark.published import difference, published_rows
from cassikit.benchmark.results import Failure, Results
from cassikit.benchmark.scoring import Scorer
from cassikit.benchmark.workload import Workload
from cassikit.camera.geometry import Wavelengths
from cassikit.camera.model import Camera
from cassikit.camera.options import CameraOptions
from cassikit.errors import CassiError
from cassikit.files.arrays import write
from cassikit.files.sources import Source
from cassikit.methods.selection import Name, Selection
from cassikit.metrics import check_definition
from cassikit.operators.noise import Noise
from cassikit.pictures.report import check_figure_format, file_stems
from cassikit.plugin.constructors import Factory
from cassikit.runtime.device import describe_device, pick_device
from cassikit.runtime.distributed import rank
from cassikit.runtime.runner import Runtime

logger = logging.getLogger(__name__)

TRUTH = "truth"
#: A report shows pictures of this many scenes at most.
PICTURED_SCENES = 12


def bench(
    method: OneOrMore[AnyMethod] = None,
    *,
    framework: OneOrMore[str | Factory] = None,
    denoiser: OneOrMore[str | Factory] = None,
    stages: int | None = None,
    options: Mapping[str, Any] | None = None,
    weights: OneOrMore[Name] = None,
    cubes: OneOrMore[Name] = None,
    untrained: bool = False,
    data: Name | None = None,
    scenes: int | None = None,
    binning: int | None = None,
    scale: float | None = None,
    crop: bool = False,
    mask: Source | None = None,
    camera: Name | Camera | None = None,
    bands: int | None = None,
    step: float | None = None,
    direction: str | None = None,
    wavelengths: Wavelengths | None = None,
    noise: str | Noise | None = None,
    metric: str = "float",
    published: bool | None = None,
    device: str = "auto",
    precision: str = "auto",
    compile: str = "auto",
    seed: int = 0,
    out: Name | None = None,
    save_cubes: bool = False,
    figures: str = "png",
    force: bool = False,
) -> Results:
    """Score methods on scenes. The arguments are the flags of `cassikit bench`.

    `options` is `--set`, and `binning` is `--bin`.

    A method may also be what `ck.build` or `ck.load` returned. One that fails goes into the results'
    `failures`, and the others carry on; if none is left, its error is raised.

    >>> bench(["gap-tv"], scenes=1, binning=4).results[0].psnr > 15
    True
    """
    check_definition(metric)
    check_figure_format(figures)
    if save_cubes and out is None:
        raise CassiError("--save-cubes needs a folder to save them in. Give --out DIR.")
    machine = describe_device(pick_device(device))
    chosen = CameraOptions(mask, camera, bands, step, direction, wavelengths)
    workload = Workload(
        chosen, data, count=scenes, binning=binning, scale=scale, crop=crop, noise=noise, seed=seed
    )
    methods, others = listed(method), (listed(framework), listed(denoiser), listed(weights), listed(cubes))
    if not methods and not any(others):
        methods = [Selection().load_for(workload.camera.operator()).name]
    candidates = gather(methods, *others, stages, options or {})
    results = Results(protocol=workload.prepare(metric), machine=machine)
    if published is not False:
        differs = difference(workload, results.protocol)
        if published and differs:
            raise CassiError(
                f"--published: {differs}, so those rows do not compare. Give --data kaist alone."
            )
        results.published = [] if differs else published_rows()

    runtime = Runtime(device, precision, compile)
    scorer = Scorer(workload, metric, untrained, runtime, 0 if out is None else PICTURED_SCENES)
    if out is None:
        _fill(results, candidates, scorer, None, {})
        return results
    out = Path(out)
    folders = _cube_folders(out, candidates) if save_cubes else {}
    names = [f"{stem}.npy" for stem in file_stems(workload.names).values()]
    truths = [out / "cubes" / TRUTH / name for name in names] if save_cubes else []
    cube_files = [*truths, *(folder / name for folder in folders.values() for name in names)]
    illustrations = [
        "quality-time",
        *map(outputs.scene_stem, file_stems(workload.names[:PICTURED_SCENES]).values()),
    ]
    inputs = [*workload.files, *(candidate.source for candidate in candidates)]
    with outputs.report_folder(out, illustrations, figures, cube_files, inputs, force):
        for index in workload.share if save_cubes else ():
            write(truths[index], workload.case(index).truth.permute(1, 2, 0))
        _fill(results, candidates, scorer, out if rank() == 0 else None, folders)
        if rank() == 0:
            outputs.write_bench_report(results, scorer.pictures, out, figures)
    return results


def _fill(
    results: Results,
    candidates: list[Candidate],
    scorer: Scorer,
    out: Path | None,
    folders: Mapping[str, Path],
) -> None:
    """Add each candidate's row, saving the results as each one ends."""
    for place, candidate in enumerate(candidates, 1):
        try:
            row = scorer.score(candidate, folders.get(candidate.label))
        except CassiError as error:
            if len(candidates) == 1:
                raise
            results.failures.append(Failure(method=candidate.label, error=str(error)))
            news = "failed"
        else:
            results.results.append(row)
            news = "done" if row.psnr is None else f"{row.psnr:.2f} dB"
        if len(candidates) > 1 and rank() == 0:
            logger.info("[%d/%d] %s: %s", place, len(candidates), candidate.label, news)
        results.pending = [later.label for later in candidates[place:]]
        if out and results.results:
            outputs.write_records(results, out)
    if not results.results:
        raise CassiError(outputs.failure_message(results.failures))


def _cube_folders(out: Path, candidates: list[Candidate]) -> dict[str, Path]:
    """Where each row's cubes go."""
    running = [candidate.label for candidate in candidates if not isinstance(candidate.source, Path)]
    return {label: out / "cubes" / stem for label, stem in file_stems(running, taken=[TRUTH]).items()}
