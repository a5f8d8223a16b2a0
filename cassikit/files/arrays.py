"""Reading and writing frames, masks and cubes."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cassikit.errors import CassiError
from cassikit.files import envi
from cassikit.files.atomic import atomic
from cassikit.files.outputs import Output, check_suffix, claim
from cassikit.files.series import series_writer
from cassikit.files.sources import PathLike, Source, label, load, sigma_of
from cassikit.files.stored import FIRST, LAST, Stored, full_range, times
from cassikit.files.writers import WRITERS, provenance_text
from cassikit.limits import MAX_VOXELS, check_cube_size

logger = logging.getLogger(__name__)

Floats = NDArray[np.float32]
_USUAL_BANDS = 48


class Cube(NamedTuple):
    """`(H, W, B)` values, and the wavelengths in nm if the file has them."""

    values: Floats
    wavelengths: tuple[float, ...] | None


class Series:
    """A cube or a time series of cubes, in the file's own units. Its frames are read one at a time.

    Attributes:
        shape: `(H, W, B)` for a cube, and `(T, H, W, B)` for a series.
        frames: how many cubes there are.
        wavelengths: in nm, if the file has them.
    """

    def __init__(self, source: Source, role: str = "cube") -> None:
        self._name = label(source, role)
        self._stored = load(source, role, (3,), series=True)
        self._first, self.wavelengths = _as_cube(_frame(self._stored, 0), self._name, counts=True)
        self.shape = (*self._stored.values.shape[:-3], *self._first.shape)
        self.frames = self.shape[0] if len(self.shape) == 4 else 1

    def frame(self, number: int) -> Floats:
        """One `(H, W, B)` cube."""
        if number == 0:
            return self._first
        return _as_cube(_frame(self._stored, number), self._name, counts=True).values

    def values(self) -> Floats:
        """All the values, in memory."""
        return self._first if self.frames == 1 else _stacked(self._stored, self._name)


def read(path: PathLike) -> Floats:
    """Read a frame, a mask, a cube or a time series, in the file's own units.

    A folder of band images runs from 0 to 1.

    Args:
        path: a file or a folder. `file.mat:name` picks one of several arrays.

    Returns:
        A float32 array, `(H, W)`, `(H, W, B)` or `(T, H, W, B)`.

    Raises:
        CassiError: if the file is damaged, or is ambiguous.
    """
    stored = load(path, "file", (2, 3), series=True)
    if stored.values.ndim == 4:
        return _stacked(stored, label(path, "series"))
    values = stored.values if stored.values.ndim == 2 else bands_last(stored, label(path, "cube"))
    return values.astype(np.float32, copy=False)


def read_image(source: Source, role: str) -> Floats:
    """One grey image in its own units. `role` says in messages what it is, such as "frame"."""
    return load(source, role, (2,)).values.astype(np.float32, copy=False)


def read_cube(
    source: Source, size: tuple[int, int] | None = None, *, counts: bool = False, scale: float | None = None
) -> Cube:
    """A cube. Its 8-bit or 16-bit integers are divided by their full range, unless `counts` is set.

    `size`, the `(H, W)` that is expected, settles which axis holds the bands where the file does not.
    `scale` is the stored value that stands for 1, in place of the full range.
    """
    return _as_cube(load(source, "cube", (3,)), label(source, "cube"), size, counts, scale)


def read_sigma(source: Source, shape: tuple[int, ...]) -> Series | None:
    """The standard deviations that lie beside a cube of this shape, if any do."""
    if (file := sigma_of(source)) is None:
        return None
    sigma = Series(file, "σ")
    if sigma.shape != shape:
        logger.warning(
            "%s is left out: it is %s, and its cube is %s.", file, times(sigma.shape), times(shape)
        )
        return None
    return sigma


def _frame(stored: Stored, number: int) -> Stored:
    return replace(stored, values=stored.values[number]) if stored.values.ndim == 4 else stored


def _stacked(stored: Stored, name: str) -> Floats:
    """A whole series as `(T, H, W, B)`."""
    if stored.values.size > MAX_VOXELS:
        raise CassiError(
            f"{name} is {times(stored.values.shape)}, past the limit of {MAX_VOXELS} values in memory. "
            "Measure it with `spectrum`, or show it with `view`, which read one cube at a time."
        )
    cubes = [bands_last(_frame(stored, number), name) for number in range(len(stored.values))]
    return np.array(cubes, np.float32)


def _as_cube(
    stored: Stored,
    name: str,
    size: tuple[int, int] | None = None,
    counts: bool = False,
    scale: float | None = None,
) -> Cube:
    values = bands_last(stored, name, size=size)
    check_cube_size(values.shape[0], values.shape[1], values.shape[2], name)
    white = scale / stored.divisor if scale else stored.white or full_range(values)
    if not counts and white != 1:
        values = np.divide(values, white, dtype=np.float32)
    wavelengths = stored.wavelengths
    if stored.bad_bands and wavelengths:
        logger.warning("%s is used without its bad bands.", name)
        values = np.delete(values, stored.bad_bands, 2)
        wavelengths = tuple(np.delete(wavelengths, stored.bad_bands).tolist())
    return Cube(values.astype(np.float32, copy=False), wavelengths)


def bands_last(
    stored: Stored, name: str, bands: int | None = None, size: tuple[int, int] | None = None
) -> NDArray[Any]:
    """A stored cube as `(H, W, B)`. It goes by the file's labels, the expected sizes, then the custom."""
    layouts = {FIRST: np.moveaxis(stored.values, 0, 2), LAST: stored.values}
    usual = layouts[stored.band_axis]
    if stored.labelled:
        return usual
    bands = len(stored.wavelengths) if stored.wavelengths else bands
    fitting = [cube for cube in layouts.values() if cube.shape[2] == bands or cube.shape[:2] == size]
    if len(fitting) == 1:
        return fitting[0]
    rows, columns, count = layouts[FIRST + LAST - stored.band_axis].shape
    # A stack of pages has no firm custom. An array has, unless it looks very much the other way round.
    lopsided = 2 * count < min(rows, columns) and usual.shape[2] > _USUAL_BANDS
    if count < min(rows, columns) and (stored.band_axis == FIRST or rows == columns or lopsided):
        raise CassiError(
            f"{name} is {times(stored.values.shape)}, so its band axis is ambiguous: it may have {count} "
            f"bands or {usual.shape[2]}. Add :bands-first or :bands-last to the file's name."
        )
    return usual


def check_finite(values: NDArray[Any], name: str, remedy: str = "Replace them with numbers.") -> None:
    """Refuse NaN and infinity, saying where the first one is."""
    if not np.isfinite([values.min(), values.max()]).all():
        bad = ~np.isfinite(values)
        row, column = np.unravel_index(bad.argmax(), bad.shape)[:2]
        raise CassiError(
            f"{name} holds NaN or infinite values ({bad.sum()}, the first at row {row}, column {column}). "
            + remedy
        )


def write(
    path: PathLike,
    array: ArrayLike,
    wavelengths: Sequence[float] | None = None,
    *,
    provenance: Mapping[str, str] | None = None,
    force: bool = False,
) -> None:
    """Write an image, a cube or a time series as float32. If the write fails, an earlier file stays whole.

    Args:
        path: the file, whose suffix names the format.
        array: `(H, W)`, `(H, W, B)`, or a time series, `(T, H, W, B)`.
        wavelengths: one per band, in nm. Every format but `.npy` keeps them.
        provenance: what made the cube, such as its `camera`, `method`, `weights` and `version`. Every format
            but `.npy` keeps it, for `read_provenance`. Of an absolute path, only the last name is kept.
        force: let an ENVI header's data replace a file that cassikit did not make.

    Raises:
        CassiError: if the suffix is unknown, or the file cannot be written.

    Examples:
        >>> write("cube.mat", np.ones((4, 6, 2)), [500, 600])
        >>> read("cube.mat").shape
        (4, 6, 2)
    """
    outputs = array_files(path)
    values = np.asarray(array, dtype=np.float32)
    if values.ndim not in (2, 3, 4):
        raise CassiError(
            f"Cannot write shape {values.shape} to {path}. Give (H, W), (H, W, B) or (T, H, W, B)."
        )
    listed = None if wavelengths is None else [float(wavelength) for wavelength in wavelengths]
    if listed is not None and values.shape[2:][-1:] != (len(listed),):
        raise CassiError(
            f"{len(listed)} wavelengths do not fit a {times(values.shape)} array. Give (H, W, B), "
            "and one wavelength per band."
        )
    if values.ndim == 4:
        with (
            claim(outputs, force=force),
            series_writer(Path(path), values.shape, listed, provenance) as append,
        ):
            for cube in values:
                append(cube)
        return
    with claim(outputs, force=force), atomic(path) as scratch:
        WRITERS[Path(path).suffix.lower()](scratch, values, listed, provenance_text(provenance))


def array_files(path: PathLike, purpose: str = "", named: bool = True) -> list[Output]:
    """The files that `write` makes, to be claimed. An ENVI header also takes over any data file beside it."""
    check_suffix(path, *WRITERS)
    outputs = [Output(Path(path), purpose, named)]
    if Path(path).suffix.lower() == ".hdr":
        header = Path(path).resolve() if Path(path).is_symlink() else Path(path)
        data = {header.with_suffix(envi.DATA_SUFFIXES[0]), *envi.data_of(header)}
        outputs += [Output(file, f"the data of {header.name}") for file in sorted(data)]
    return outputs
