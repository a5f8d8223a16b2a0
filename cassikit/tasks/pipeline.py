"""The way from raw frames to cubes on disk."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from cassikit import kernels
from cassikit.calibration.holdout import held_out_score
from cassikit.calibration.refine import fit_camera, overrule_if_clear
from cassikit.calibration.screening import read_series
from cassikit.camera.capture import Capture, read_capture
from cassikit.camera.model import SINGLE_DISPERSER, Camera
from cassikit.camera.shots import on_one_grid
from cassikit.camera.side import SideImage
from cassikit.errors import CassiError
from cassikit.files.arrays import Floats, check_finite
from cassikit.files.outputs import claim
from cassikit.files.series import check_series
from cassikit.files.sources import PathLike, Source
from cassikit.files.stacks import frames_in
from cassikit.methods.method import Method
from cassikit.methods.selection import Name, Selection
from cassikit.operators.base import Operator
from cassikit.operators.stack import Stack
from cassikit.progress import progress_bar
from cassikit.runtime.distributed import share
from cassikit.runtime.runner import Runner, Runtime
from cassikit.tasks.measurement import Measurement
from cassikit.tasks.results import output_paths, outputs_of, provenance, saving

#: Up to this many voxels, plain torch is done before the fused kernels would have loaded.
SMALL_JOB = 2**18
#: A cube is not believed if it is this many times too bright or too dim for its frame.
OUT_OF_SCALE = 30


class Reconstruction(NamedTuple):
    """One cube, and how it was made.

    Attributes:
        cube: `(H, W, B)`.
        camera: the camera as it was used. Of several shots, the first one's.
        score: the held-out score, if it was asked for.
        path: the file that was written. That of a time series comes with its last cube.
        black_level: what was found in the frame and taken out of it, in the frame's units.
        sigma: each value's standard deviation, if it was asked for.
        time: the frame's place in its stack, from 0, if it came from one.
    """

    cube: Floats
    camera: Camera
    score: float | None
    path: Path | None
    black_level: float
    sigma: Floats | None = None
    time: int | None = None


class _Shot(NamedTuple):
    """One camera, all its frames, and those of them that have been read, by index."""

    camera: Camera
    frames: list[Source]
    read: dict[int, Capture]

    def take(self, index: int) -> Capture:
        return self.read.pop(index) if index in self.read else read_capture(self.frames[index], self.camera)


@dataclass
class Pipeline:
    """Reconstructs any number of one camera's frames with one loaded method.

    Attributes:
        camera: the camera, or one for each frame if the frames are shots of one scene.
        method: a selection or a loaded method. By default, the best that fits the camera.
        calibrate: `True` refines the camera from the frames together, and `False` trusts it. By default it
            is corrected only if the frames, taken together, clearly disagree with it.
        score: also give each frame's held-out score, which takes a second reconstruction.
        force: replace files that are in the way, and go on with frames that would be refused.
        uncertainty: also give each value's standard deviation.
        side: a grey or colour image of the scene, from a second camera.
        side_response: a table of wavelengths, and of the sensitivity of each of its channels.
    """

    camera: Camera | Sequence[Camera]
    method: Name | Selection | Method = field(default_factory=Selection)
    calibrate: bool | None = None
    score: bool = False
    force: bool = False
    runtime: Runtime = field(default_factory=Runtime)
    seed: int = 0
    uncertainty: bool = False
    side: Source | None = None
    side_response: Source | None = None

    def run(self, frames: Sequence[Source], out: PathLike | None = None) -> Iterator[Reconstruction]:
        """Check every frame and output, then yield the cubes one by one, each written before the next starts.

        With several frames, `out` is a folder, or a name to which each frame's own is added. A stack
        goes to one file. Processes that `torchrun` starts share out the files that are to be written.
        """
        cameras = on_one_grid([self.camera] if isinstance(self.camera, Camera) else self.camera)
        jobs = _jobs(frames, cameras)
        side = self._read_side(cameras[0], sum(len(job[0]) for job in jobs))
        paths = [None] * len(jobs) if out is None else output_paths(frames[: len(jobs)], Path(out))
        outputs = []
        for job, path in zip(jobs, paths, strict=True):
            if path:
                outputs += outputs_of(job[0][0], path, path == Path(out or ""), self.uncertainty)
            if path and len(job[0]) > 1:
                check_series(path, (len(job[0]), *cameras[0].size, cameras[0].bands))
        inputs = [*frames, self.side, self.side_response, *(file for each in cameras for file in each.files)]
        with claim(outputs, inputs, self.force):
            shots = []
            for number, camera in enumerate(cameras):
                sources = [frame for job in jobs for frame in job[number]]
                placed, pooled = read_series(sources, camera, self.force)
                shots.append(_Shot(placed, sources, pooled))
            operator = _like([shot.camera for shot in shots], side)
            runner = self.runtime.runner(Selection.of(self.method).load_for(operator, self.runtime))
            runner.method.check_request(runner.effort, self.uncertainty)
            if self.calibrate is not False:
                fit = partial(fit_camera, always=bool(self.calibrate))
                shots = [shot._replace(camera=fit(list(shot.read.values()), shot.camera)) for shot in shots]
            starts = [0, *accumulate(len(job[0]) for job in jobs)]
            numbers = range(len(jobs)) if out is None else share(range(len(jobs)))
            with progress_bar() as bar:
                task = bar.add_task("Reconstructing", total=sum(len(jobs[number][0]) for number in numbers))
                for number in numbers:
                    for result in self._file(
                        shots, range(*starts[number : number + 2]), side, runner, paths[number]
                    ):
                        bar.advance(task)
                        yield result
                        del result  # A large cube is freed before the next one is made.

    def _read_side(self, camera: Camera, count: int) -> SideImage | None:
        if self.side is None:
            if self.side_response is not None:
                raise CassiError("--side-response describes a side image. Give that too, as --side.")
            return None
        if count > 1:
            raise CassiError(f"--side shows one scene, but {count} were given. Reconstruct one at a time.")
        if camera.kind != SINGLE_DISPERSER:
            raise CassiError(f"--side needs a single disperser, not a {camera.kind}.")
        return SideImage.read(self.side, self.side_response, camera)

    def _file(
        self,
        shots: Sequence[_Shot],
        indices: range,
        side: SideImage | None,
        runner: Runner,
        path: Path | None,
    ) -> Iterator[Reconstruction]:
        """The cubes of these frames, which go to one file."""
        cameras = [shot.camera for shot in shots]
        voxels = len(shots[0].frames) * len(shots) * cameras[0].bands * math.prod(cameras[0].size)
        mode = kernels.disabled if voxels <= SMALL_JOB else nullcontext
        made_by = provenance(cameras, runner, self.side)
        with ExitStack() as file:
            save = path and file.enter_context(saving(path, len(indices), cameras[0], made_by))
            for index in indices:
                with mode():
                    result = self._reconstruct(self._measure(shots, index), side, runner)
                if save:
                    save(result.cube, result.sigma)
                if index == indices[-1]:
                    file.close()
                    result = result._replace(path=path)
                yield result._replace(time=index - indices[0] if len(indices) > 1 else None)
                del result

    def _measure(self, shots: Sequence[_Shot], index: int) -> Measurement:
        captures = [shot.take(index) for shot in shots]
        cameras = [shot.camera for shot in shots]
        if self.calibrate is None and len(shots[0].frames) > 1:
            cameras = list(map(overrule_if_clear, captures, cameras, strict=True))
        return Measurement.of(captures, cameras)

    def _reconstruct(self, measured: Measurement, side: SideImage | None, runner: Runner) -> Reconstruction:
        run = partial(runner, unknown_units=True)
        if side is not None:
            measured = measured.with_side(side, run(*measured.exposures[0])[0])
        y, operator = measured.joined()
        score = held_out_score(run, y, operator, self.seed) if self.score else None
        estimate, sigma = run(y, operator, with_sigma=self.uncertainty), None
        if self.uncertainty:
            estimate, sigma = estimate[0], measured.on_sensor(estimate[1, 0], smooth=True)
        cube, name = measured.on_sensor(estimate[0]), f"The cube from {runner.method.name}"
        check_finite(cube, name, "Try --precision fp32, or another --method.")
        if not self.force:
            _check_scale(estimate, *measured.exposures[0], name)
        return Reconstruction(cube, measured.camera, score, None, measured.black_level, sigma)


def _jobs(frames: Sequence[Source], cameras: Sequence[Camera]) -> list[list[list[Source]]]:
    """For each file that is to be written, each camera's frames in the order of time."""
    if len(cameras) == 1:
        return [[frames_in(frame, cameras[0].raw_shape)] for frame in frames]
    if len(frames) != len(cameras):
        raise CassiError(
            f"{len(frames)} frames have {len(cameras)} cameras. Give one camera for all the frames or, if "
            "they are shots of one scene, one for each."
        )
    stacks = [frames_in(frame, camera.raw_shape) for frame, camera in zip(frames, cameras, strict=True)]
    if len(lengths := sorted(set(map(len, stacks)))) > 1:
        raise CassiError(
            f"The shots' stacks hold {lengths[0]} and {lengths[-1]} frames. Give as many in each."
        )
    return [stacks]


def _like(cameras: Sequence[Camera], side: SideImage | None) -> Operator:
    """An operator of the kind that the method is to get."""
    shots = [camera.operator() for camera in cameras]
    clear = Operator(torch.ones(shots[0].scene_shape), shots[0].bands)
    exposures = shots if side is None else [*shots, clear]
    return Stack(*exposures) if exposures[1:] else exposures[0]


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
