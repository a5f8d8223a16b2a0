"""The way from raw frames to cubes on disk."""

import hashlib
import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor

from cassikit import __version__, kernels
from cassikit.calibration.holdout import held_out_score
from cassikit.calibration.offsets import cleaned
from cassikit.calibration.refine import fit_camera, overrule_if_clear, read_series
from cassikit.camera.capture import Capture, read_capture
from cassikit.camera.model import Camera
from cassikit.errors import CassiError
from cassikit.files.arrays import Floats, array_files, check_finite, read_image, write
from cassikit.files.atomic import atomic
from cassikit.files.outputs import Output, claim, discard
from cassikit.files.sources import PathLike, Source, label, path_of, sigma_path
from cassikit.methods.method import Method
from cassikit.methods.selection import Name, Selection
from cassikit.operators.base import Operator
from cassikit.pictures.colour import to_srgb
from cassikit.progress import track
from cassikit.runtime.distributed import share
from cassikit.runtime.runner import Runner, Runtime

logger = logging.getLogger(__name__)

#: Up to this many voxels, plain torch is done before the fused kernels would have loaded.
SMALL_JOB = 2**18
#: A cube is not believed if it is this many times too bright or too dim for its frame.
OUT_OF_SCALE = 30


class Reconstruction(NamedTuple):
    """An `(H, W, B)` cube, the camera as it was used, any held-out score, and the file written.

    `black_level` is what was found in the frame and taken out of it, in the frame's units. `sigma` is each
    value's standard deviation, if it was asked for.
    """

    cube: Floats
    camera: Camera
    score: float | None
    path: Path | None
    black_level: float
    sigma: Floats | None = None


@dataclass
class Pipeline:
    """Reconstructs any number of one camera's frames with one loaded method.

    Attributes:
        method: a selection or a loaded method. By default, the best that fits the camera.
        calibrate: `True` refines the camera from the frames together, and `False` trusts it. By default it
            is corrected only if the frames, taken together, clearly disagree with it.
        score: also give each frame's held-out score, which takes a second reconstruction.
        force: replace files that are in the way, and go on with frames that would be refused.
        uncertainty: also give each value's standard deviation.
    """

    camera: Camera
    method: Name | Selection | Method = field(default_factory=Selection)
    calibrate: bool | None = None
    score: bool = False
    force: bool = False
    runtime: Runtime = field(default_factory=Runtime)
    seed: int = 0
    uncertainty: bool = False

    def run(self, frames: Sequence[Source], out: PathLike | None = None) -> Iterator[Reconstruction]:
        """Check every frame and output, then yield the cubes one by one, each written before the next starts.

        With several frames, `out` is a folder, or a name to which each frame's own is added. Processes that
        `torchrun` starts share out the frames that are to be written.
        """
        paths = [None] * len(frames) if out is None else output_paths(frames, Path(out))
        outputs = [
            file
            for frame, path in zip(frames, paths, strict=True)
            if path
            for file in _files(frame, path, out, self.uncertainty)
        ]
        with claim(outputs, [*frames, *self.camera.files], self.force):
            camera, pooled = read_series(frames, self.camera, self.force)
            runner = self.runtime.runner(Selection.of(self.method).load_for(camera.operator()))
            runner.method.check_request(runner.effort, self.uncertainty)
            if self.calibrate is not False:
                camera = fit_camera(list(pooled.values()), camera, always=bool(self.calibrate))
            voxels = len(frames) * camera.bands * math.prod(camera.mask.shape[-2:])
            mode = kernels.disabled if voxels <= SMALL_JOB else nullcontext
            indices = range(len(frames)) if out is None else share(range(len(frames)))
            for index in track(indices, "Reconstructing"):
                capture, own = pooled.pop(index, None) or read_capture(frames[index], camera), camera
                if self.calibrate is None and len(frames) > 1:
                    own = overrule_if_clear(capture, camera)
                with mode():
                    result = self._reconstruct(capture, own, runner, paths[index])
                yield result
                del result  # A large cube is freed before the next one is made.

    def _reconstruct(
        self, capture: Capture, camera: Camera, runner: Runner, path: Path | None
    ) -> Reconstruction:
        capture, black_level = cleaned(capture, camera)
        y, operator = capture.frame[None], capture.operator(camera)
        run = partial(runner, unknown_units=True)
        score = held_out_score(run, y, operator, self.seed) if self.score else None
        estimate, sigma = run(y, operator, with_sigma=self.uncertainty), None
        if self.uncertainty:
            estimate, sigma = estimate[0], estimate[1, 0].permute(1, 2, 0).numpy()
        cube, name = estimate[0].permute(1, 2, 0).numpy(), f"The cube from {runner.method.name}"
        check_finite(cube, name, "Try --precision fp32, or another --method.")
        if not self.force:
            _check_scale(estimate, y, operator, name)
        if path is not None:
            made_by = provenance(camera, runner)
            if sigma is None and not all(map(discard, _sigma_files(path))):
                logger.warning("%s is not the σ of this cube. Delete it.", sigma_path(path))
            write(path, cube, camera.wavelengths, provenance=made_by)
            if sigma is not None:
                write(sigma_path(path), sigma, camera.wavelengths, provenance=made_by)
            _write_preview(preview_path(path), cube, camera)
        return Reconstruction(cube, camera, score, path, black_level, sigma)


def provenance(camera: Camera, runner: Runner) -> dict[str, str]:
    """What makes a cube, as its file records it."""
    return {
        "camera": camera.files[0].name if camera.files else "given as arrays",
        "method": runner.method.name,
        "weights": runner.method.weights_sha256 or "none",
        "effort": runner.effort,
        "version": __version__,
    }


def _check_scale(cube: Tensor, y: Tensor, operator: Operator, name: str) -> None:
    """Refuse a cube of which one value would outshine the whole frame, or all together not light it."""
    peaks = cube.amax((2, 3)).maximum(-cube.amin((2, 3))) * operator.masks.abs().amax((2, 3))
    most = float(peaks.max() / y.abs().max())
    summed = float(operator(cube).abs().max() / y.abs().max())
    if most > OUT_OF_SCALE or summed < 1 / OUT_OF_SCALE:
        raise CassiError(
            f"{name} is out of scale with its frame, by a factor of {most if most > 1 else summed:.2g}. "
            "Check the mask and the camera, or try another --method. Give --force to keep it."
        )


def _files(frame: Source, path: Path, out: PathLike | None, with_sigma: bool) -> list[Output]:
    """A frame's outputs. Its cube is known by the frame's values, so that no other frame's is replaced."""
    digest = hashlib.sha256(np.ascontiguousarray(read_image(frame, "frame")).data).hexdigest()
    cube = array_files(path, f"the cube of frame {digest[:12]}", named=path == Path(out or ""))
    return [*cube, *(_sigma_files(path) if with_sigma else ()), Output(preview_path(path), "a preview")]


def _sigma_files(cube: Path) -> list[Output]:
    return array_files(sigma_path(cube), f"the σ of {cube.name}", named=False)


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
