"""The files that a reconstruction is written to: its cube, its σ and a preview."""

import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from cassikit import __version__
from cassikit.camera.model import Camera
from cassikit.errors import CassiError
from cassikit.files.arrays import Floats, array_files, read_image, write
from cassikit.files.atomic import atomic
from cassikit.files.outputs import Output, discard
from cassikit.files.series import series_writer
from cassikit.files.sources import Source, label, path_of, sigma_path
from cassikit.pictures.colour import to_srgb
from cassikit.runtime.runner import Runner

logger = logging.getLogger(__name__)


def output_paths(frames: Sequence[Source], out: Path) -> list[Path]:
    """Where each frame's cube goes."""
    names = [_name(frame) or str(number) for number, frame in enumerate(frames, 1)]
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


def outputs_of(frame: Source, path: Path, named: bool, with_sigma: bool) -> list[Output]:
    """A frame's outputs. Its cube is known by the frame's values, so that no other frame's is replaced."""
    digest = hashlib.sha256(np.ascontiguousarray(read_image(frame, "frame")).data).hexdigest()
    cube = array_files(path, f"the cube of frame {digest[:12]}", named)
    return [*cube, *(_sigma_files(path) if with_sigma else ()), Output(_preview_path(path), "a preview")]


def provenance(cameras: Sequence[Camera], runner: Runner, side: Source | None) -> dict[str, str]:
    """What makes a cube, as its file records it."""
    fields = {
        "camera": ", ".join(camera.files[0].name if camera.files else "an array" for camera in cameras),
        "side": "" if side is None else path.name if (path := path_of(side)) else "an array",
        "method": runner.method.name,
        "weights": runner.method.weights_sha256 or "none",
        "effort": runner.effort,
        "units": "reflectance" if cameras[0].reflectance else "",
        "version": __version__,
    }
    return {key: value for key, value in fields.items() if value}


@contextmanager
def saving(
    path: Path, count: int, camera: Camera, made_by: Mapping[str, str]
) -> Iterator[Callable[[Floats, Floats | None], None]]:
    """Yield a function that takes each of `count` cubes and its σ. The preview shows the first."""
    writers: list[Callable[[Floats], object]] = []
    previews = []

    def writer(file: Path, shape: tuple[int, ...]) -> Callable[[Floats], object]:
        if count == 1:
            return partial(write, file, wavelengths=camera.wavelengths, provenance=made_by)
        return files.enter_context(series_writer(file, (count, *shape), camera.wavelengths, made_by))

    def save(cube: Floats, sigma: Floats | None) -> None:
        arrays = {path: cube} if sigma is None else {path: cube, sigma_path(path): sigma}
        if not writers:
            writers.extend(writer(file, cube.shape) for file in arrays)
            previews.append(to_srgb(cube, camera.wavelengths))
        for append, array in zip(writers, arrays.values(), strict=True):
            append(array)

    with ExitStack() as files:
        yield save
    if len(writers) == 1 and not all(map(discard, _sigma_files(path))):
        logger.warning("%s is not the σ of this cube. Delete it.", sigma_path(path))
    from PIL import Image

    with atomic(_preview_path(path)) as scratch:
        Image.fromarray(previews[0]).save(scratch, compress_level=1)


def _sigma_files(cube: Path) -> list[Output]:
    return array_files(sigma_path(cube), f"the σ of {cube.name}", named=False)


def _preview_path(path: Path) -> Path:
    return path.with_suffix(".preview.png")


def _name(frame: Source) -> str | None:
    return path.stem if (path := path_of(frame)) else None
