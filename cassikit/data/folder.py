"""Folders of scenes."""

import hashlib
import logging
import os
import re
from collections import Counter
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cassikit.data.spectra import Wavelengths, resampling_matrix
from cassikit.errors import CassiError
from cassikit.files.arrays import check_finite, read_cube
from cassikit.files.images import IMAGE_SUFFIXES, TIFF_SUFFIXES, band_files
from cassikit.files.sources import SUFFIXES, files_of, load
from cassikit.files.stored import reading, sha256_of
from cassikit.operators.wavelengths import FIELD_WAVELENGTHS

logger = logging.getLogger(__name__)

CUBE_SUFFIXES = tuple(
    suffix for suffix in SUFFIXES if suffix in TIFF_SUFFIXES or suffix not in IMAGE_SUFFIXES
)
CAVE_WAVELENGTHS = tuple(map(float, range(400, 701, 10)))


@dataclass(frozen=True)
class Scene:
    """A cube file, or a folder of band images, that is read only when it is loaded.

    `scale` is the stored value that stands for 1. By default it is the full range of an image's integers.
    """

    name: str
    path: Path
    scale: float | None = None

    @cached_property
    def sha256(self) -> str:
        """The hash of the file or, for several files, of their hashes. Renaming leaves it alone."""
        bands = band_files(self.path) if self.path.is_dir() else {}
        files = [bands[number] for number in sorted(bands)] or files_of(self.path)
        digests = [sha256_of(file) for file in files]
        return digests[0] if len(files) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()

    def load(self, wavelengths: Wavelengths, binning: int = 1) -> NDArray[np.float32]:
        """The `(B, H, W)` cube from 0 to 1, averaged `binning`×`binning` and resampled linearly."""
        values, listed = read_cube(self.path, scale=self.scale)
        check_finite(values, f"The scene {self.path}")
        stored = listed or self._assumed_wavelengths(values.shape[2], wavelengths)
        low, high = min(stored), max(stored)
        slack = (high - low) / max(len(stored) - 1, 1) / 2 + 0.5
        if min(wavelengths) < low - slack or max(wavelengths) > high + slack:
            raise CassiError(
                f"{self.path} covers {low:g}–{high:g} nm, but the camera needs {min(wavelengths):g}–"
                f"{max(wavelengths):g}. Give --wavelengths within the scene's range."
            )
        if min(values.shape[:2]) < binning or binning < 1:
            raise CassiError(
                f"{self.path} is {values.shape[0]}×{values.shape[1]}, which cannot be averaged "
                f"{binning}×{binning}. Give another --bin."
            )
        cube = np.tensordot(resampling_matrix(stored, wavelengths), values, (1, 2))
        if self.scale is None and 0 < values.max() <= 4095 / 65535:
            _say("A scene uses under 1/16 of its range. If the set holds 12-bit counts, give --scale 4095.")
        return binned(cube, binning)

    def _assumed_wavelengths(self, bands: int, wanted: Wavelengths) -> Wavelengths:
        """The wavelengths of a scene that stores none."""
        if bands == len(wanted) and not is_like_cave(self.path, bands):
            return wanted
        if bands == len(CAVE_WAVELENGTHS):
            _say("Scenes with 31 bands and no wavelengths are taken to be 400–700 nm, as CAVE is.")
            return CAVE_WAVELENGTHS
        if bands == len(FIELD_WAVELENGTHS):
            _say("Scenes with 28 bands and no wavelengths are taken to have the field's 28.")
            return FIELD_WAVELENGTHS
        raise CassiError(
            f"{self.path} has {bands} bands and no wavelengths, and the camera has {len(wanted)}. Give "
            f"--bands {bands}, or save it with its wavelengths: cassikit.write(path, cube, wavelengths)."
        )


def find_scenes(folder: str | os.PathLike[str]) -> list[Scene]:
    """The cube files and band folders in a folder, by name. One file or band folder is one scene."""
    root = Path(folder)
    if not root.exists():
        raise CassiError(f"{root}: no such folder of scenes. Check the path.")
    with reading(root):
        paths = [root] if root.is_file() or _is_one_scene(root) else _scene_paths(root)
    if not paths:
        inner = [str(path) for path in _entries(root) if path.is_dir() and _scene_paths(path)]
        remedy = f"Choose one of its folders: {', '.join(inner)}." if inner else "Check the path."
        raise CassiError(f"{root} holds no cube ({', '.join(CUBE_SUFFIXES)}) or folder of bands. {remedy}")
    names = [_name(path) for path in paths]
    counts = Counter(names)
    return [
        Scene(name if counts[name] == 1 else "-".join(path.relative_to(root).parts), path)
        for name, path in zip(names, paths, strict=True)
    ]


def is_like_cave(path: Path | None, bands: int) -> bool:
    return path is not None and path.is_dir() and bands == len(CAVE_WAVELENGTHS)


def _scene_paths(root: Path) -> list[Path]:
    paths = []
    for path in _entries(root):
        if path.is_dir():
            # CAVE's archives unpack to balloons_ms/balloons_ms/.
            paths += [folder for folder in (path / path.name, path) if _holds_bands(folder)][:1]
        elif _is_cube(path):
            paths.append(path)
        elif path.suffix.lower() in CUBE_SUFFIXES:
            _say(f"Leaving out {path}, which by its name is no scene.")
    return paths


def _holds_bands(folder: Path) -> bool:
    return folder.is_dir() and bool(band_files(folder))


def _is_one_scene(folder: Path) -> bool:
    """Whether a folder holds band images, and neither numbered TIFF cubes nor cubes beside previews."""
    if not any(_is_cube(path) and path.suffix.lower() not in TIFF_SUFFIXES for path in _entries(folder)):
        for path in band_files(folder).values():
            return load(path, "scene", (2, 3)).values.ndim == 2
    return False


def _is_cube(path: Path) -> bool:
    """By its name. People keep the mask and the wavelengths beside their scenes."""
    return path.suffix.lower() in CUBE_SUFFIXES and not re.match(
        r"(mask|wavelengths)(?![a-z])", path.stem.lower()
    )


def _entries(folder: Path) -> list[Path]:
    """What a folder shows, with numbers in their order: scene2 comes before scene10."""
    paths = [path for path in folder.iterdir() if not path.name.startswith((".", "__"))]
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(12), path.name))


def _name(path: Path) -> str:
    return path.resolve().name.removesuffix("_ms") if path.is_dir() else path.stem


def binned(cube: NDArray[np.float32], size: int) -> NDArray[np.float32]:
    """A `(B, H, W)` cube averaged `size`×`size`. Rows and columns that do not fill a bin are dropped."""
    if size == 1:
        return cube
    bands, height, width = len(cube), cube.shape[1] // size, cube.shape[2] // size
    rows = cube[:, : height * size, : width * size].reshape(bands, height, size, -1).mean(2)
    return np.mean([rows[..., offset::size] for offset in range(size)], 0)


@cache
def _say(message: str) -> None:
    """Log a message once, however many scenes it is true of."""
    logger.warning("%s", message)
