"""`bench`: any methods, on the same frames, scored alike."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from cassikit.benchmark import outputs
from cassikit.benchmark.candidates import AnyMethod, Candidate, OneOrMore, gather, listed
from cassikit.benchmark.published import difference, published_rows
from cassikit.benchmark.results import Results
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
    effort: str = "normal",
    seed: int = 0,
    out: Name | None = None,
    save_cubes: bool = False,
    figures: str = "png",
    force: bool = False,
) -> Results:
    """Score methods on scenes: their quality, time, memory and size.

    A method that fails goes into the results' `failures`, and the others carry on.

    Args:
        method: one or more names, specs, weights files or built methods. By default, the best for the camera.
        framework: one or more frameworks, each to be paired with each denoiser.
        denoiser: one or more denoisers.
        stages: the stage count. By default that of the shipped weights, or the framework's own.
        options: spec fields to override, as `--set` does.
        weights: one or more weights, each for a named method or else as a row of its own.
        cubes: one or more folders of cubes made elsewhere, named as the scenes are.
        untrained: run on random weights, and report the cost alone.
        data: a folder of scenes, or the name of a fetched data set. By default, generated scenes.
        scenes: use only so many scenes.
        binning: average the scenes over squares of this side.
        scale: the stored value that stands for 1. By default it is found for the whole set.
        crop: cut the scenes and the mask to the middle that they share.
        mask: a file or array: `(H, W)`, `(H, W, B)` if it differs per band, or the field's shifted cube.
        camera: a `camera.toml` or a `Camera`, in place of the mask and the four arguments below.
        bands: the band count. By default that of the mask or the wavelengths, or else 28.
        step: the shift from one band to the next, in pixels. By default 2.
        direction: the way that longer wavelengths move: `right` (the default), `left`, `down` or `up`.
        wavelengths: a list in nm, a file that holds one, or `"FIRST:LAST"`.
        noise: `gaussian:SIGMA`, `shot:BITS` or a `Noise`. By default the camera's, or none.
        metric: the definition of PSNR and SSIM: `float`, `mst-matlab`, `mst-python` or `tsa`.
        published: whether to add the published KAIST rows. By default, if the test is the same.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        precision: `auto`, `fp32` or `bf16`.
        compile: whether to use `torch.compile`: `auto`, `on` or `off`.
        effort: `fast`, `normal` or `best`, for the methods that offer the choice.
        seed: the seed of everything random.
        out: a folder for the report, JSON, CSV and LaTeX.
        save_cubes: also write the cubes there.
        figures: the format of the report's figures, `png` or `pdf`.
        force: replace files that are in the way.

    Returns:
        What `results.json` holds. Its `results` has one row for each method.

    Raises:
        CassiError: if no method gives a row, or the folder is in use or has files in the way.

    Examples:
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

    runtime = Runtime(device, precision, compile, effort=effort)
    scorer = Scorer(workload, metric, untrained, runtime, 0 if out is None else PICTURED_SCENES)
    folder = Path(out or "")
    saved = _cube_folders(folder, candidates) if save_cubes else {}
    jobs = {row.label: partial(scorer.score, row, saved.get(row.label)) for row in candidates}
    if out is None:
        outputs.fill(results, jobs, None)
        return results
    names = [f"{stem}.npy" for stem in file_stems(workload.names).values()]
    truths = [folder / "cubes" / TRUTH / name for name in names if save_cubes]
    cube_files = [*truths, *(place / name for place in saved.values() for name in names)]
    pictured = map(outputs.scene_stem, file_stems(workload.names[:PICTURED_SCENES]).values())
    inputs = [*workload.files, *(candidate.source for candidate in candidates)]
    with outputs.report_folder(folder, ["quality-time", *pictured], figures, cube_files, inputs, force):
        for index in workload.share if save_cubes else ():
            write(truths[index], workload.case(index).truth.permute(1, 2, 0))
        outputs.fill(results, jobs, folder)
        if rank() == 0:
            outputs.write_bench_report(results, scorer.pictures, folder, figures)
    return results


def _cube_folders(out: Path, candidates: list[Candidate]) -> dict[str, Path]:
    """Where each row's cubes go."""
    running = [candidate.label for candidate in candidates if not isinstance(candidate.source, Path)]
    return {label: out / "cubes" / stem for label, stem in file_stems(running, taken=[TRUTH]).items()}
