"""The way from raw frames to cubes on disk."""

import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from cassikit import kernels
from cassikit.atomic import atomic
from cassikit.calibration.holdout import adapt, held_out_score
from cassikit.calibration.locate import place
from cassikit.calibration.refine import correct_if_clear, refine
from cassikit.camera.capture import check_fit, read_capture
from cassikit.camera.model import Camera
from cassikit.errors import CassiError
from cassikit.files.api import Floats, check_finite, check_format, protect_inputs, write
from cassikit.files.sources import PathLike, Source, label, path_of
from cassikit.method import Method
from cassikit.operators.base import Operator
from cassikit.pictures.colour import to_srgb
from cassikit.progress import progress_bar
from cassikit.runtime.distributed import share
from cassikit.runtime.runner import Runner
from cassikit.selection import Selection, choose

logger = logging.getLogger(__name__)

#: Up to this many voxels, plain torch is done before the fused kernels would have loaded.
SMALL_JOB = 2**18


class Reconstruction(NamedTuple):
    """An `(H, W, B)` cube, the camera as it was used, any held-out score, and the file written."""

    cube: Floats
    camera: Camera
    score: float | None
    path: Path | None


@dataclass
class Pipeline:
    """Reconstructs any number of one camera's frames with one loaded method.

    Attributes:
        method: a selection or a loaded method. By default, the best that fits the camera.
        calibrate: `True` refines the camera from all the frames together, and `False` trusts it. By default
            each frame is checked, and the camera corrected for it if they clearly disagree.
        score: also give each frame's held-out score, which takes a second reconstruction.
        adapt: tune a copy of the weights to each frame first.
    """

    camera: Camera
    method: Selection | Method = field(default_factory=Selection)
    calibrate: bool | None = None
    score: bool = False
    adapt: bool = False
    device: str = "auto"
    precision: str = "auto"
    compile: str = "auto"
    tile: int | None = None
    seed: int = 0

    def run(self, frames: Sequence[Source], out: PathLike | None = None) -> Iterator[Reconstruction]:
        """Check every frame and output, then yield the cubes one by one, each written before the next starts.

        With several frames, `out` is a folder, or a name to which each frame's own is added. Processes that
        `torchrun` starts share out the frames that are to be written.
        """
        paths = [None] * len(frames) if out is None else output_paths(frames, Path(out))
        written = [file for path in paths if path for file in (path, preview_path(path))]
        protect_inputs(written, [*frames, *self.camera.files])
        camera = place(frames[0], self.camera)
        for frame in frames[1:]:
            check_fit(read_capture(frame, camera), camera)
        runner = self._runner(self._load(camera.operator()))
        if self.calibrate:
            camera = refine([read_capture(frame, camera) for frame in frames], camera)
        jobs = list(zip(frames, paths, strict=True))
        voxels = len(jobs) * camera.bands * math.prod(camera.mask.shape[-2:])
        mode = kernels.disabled if voxels <= SMALL_JOB and not self.adapt else nullcontext
        with progress_bar() as bar:
            for frame, path in bar.track(jobs if out is None else share(jobs), description="Reconstructing"):
                with mode():
                    result = self._reconstruct(frame, camera, runner, path)
                yield result
                del result  # A large cube is freed before the next one is made.

    def _load(self, operator: Operator) -> Method:
        if isinstance(self.method, Method):
            return self.method
        if self.method.named:
            return self.method.load()
        method, passed_over = choose(operator, self.method)
        logger.info("%s", " ".join([*passed_over, f"Using the method {method.name}."]))
        return method

    def _runner(self, method: Method) -> Runner:
        return Runner(method, self.device, self.precision, self.compile, self.tile)

    def _reconstruct(
        self, frame: Source, camera: Camera, runner: Runner, path: Path | None
    ) -> Reconstruction:
        capture = read_capture(frame, camera)
        if self.calibrate is None:
            camera = correct_if_clear(capture, camera)
        y, operator = capture.frame[None].to(runner.device), capture.operator(camera).to(runner.device)
        if self.adapt:
            runner = self._runner(adapt(runner.method, y, operator, self.seed))
        run = partial(runner, unknown_units=True)
        score = held_out_score(run, y, operator, self.seed) if self.score else None
        cube = run(y, operator)[0].permute(1, 2, 0).numpy()
        check_finite(
            cube, f"The cube from {runner.method.name}", "Try --precision fp32, or another --method."
        )
        if path is not None:
            write(path, cube, camera.wavelengths)
            _write_preview(preview_path(path), cube, camera)
        return Reconstruction(cube, camera, score, path)


def output_paths(frames: Sequence[Source], out: Path) -> list[Path]:
    """Where each frame's cube goes."""
    names = [_name(frame, number) for number, frame in enumerate(frames, 1)]
    counts = Counter(name.lower() for name in names)
    names = [
        name if counts[name.lower()] == 1 else f"{name}-{number}" for number, name in enumerate(names, 1)
    ]
    if out.is_dir() or (len(frames) > 1 and not out.suffix):
        paths = [out / f"{name}.npy" for name in names]
    else:
        check_format(out)
        paths = [out] if len(frames) == 1 else [out.with_stem(f"{out.stem}-{name}") for name in names]
    if len(set(paths)) < len(paths):
        raise CassiError(f"{label(frames[0], 'frame')} and the others have names too alike. Rename them.")
    return paths


def preview_path(path: Path) -> Path:
    return path.with_suffix(".preview.png")


def _name(frame: Source, number: int) -> str:
    return path.stem if (path := path_of(frame)) else str(number)


def _write_preview(path: Path, cube: Floats, camera: Camera) -> None:
    from PIL import Image

    with atomic(path) as scratch:
        Image.fromarray(to_srgb(cube, camera.wavelengths)).save(scratch, compress_level=1)
