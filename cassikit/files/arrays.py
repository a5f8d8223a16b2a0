"""Reading and writing frames, masks and cubes."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cassikit.errors import CassiError
from cassikit.files import envi
from cassikit.files.atomic import atomic
from cassikit.files.outputs import Output, check_suffix, claim
from cassikit.files.sources import PathLike, Source, label, load
from cassikit.files.stored import FIRST, LAST, Stored, full_range, times
from cassikit.files.writers import WRITERS, provenance_text
from cassikit.limits import check_cube_size

logger = logging.getLogger(__name__)

Floats = NDArray[np.float32]
_USUAL_BANDS = 48


class Cube(NamedTuple):
    """`(H, W, B)` values, and the wavelengths in nm if the file has them."""

    values: Floats
    wavelengths: tuple[float, ...] | None


def read(path: PathLike) -> Floats:
    """Read a frame, a mask or a cube, in the file's own units. A folder of band images runs from 0 to 1.

    Args:
        path: a file or a folder. `file.mat:name` picks one of several arrays.

    Returns:
        A float32 array, `(H, W)` or `(H, W, B)`.

    Raises:
        CassiError: if the file is damaged, or is ambiguous.
    """
    stored = load(path, "file", (2, 3))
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
    stored = load(source, "cube", (3,))
    values = bands_last(stored, label(source, "cube"), size=size)
    check_cube_size(values.shape[0], values.shape[1], values.shape[2], label(source, "cube"))
    white = scale / stored.divisor if scale else stored.white or full_range(values)
    if not counts and white != 1:
        values = np.divide(values, white, dtype=np.float32)
    wavelengths = stored.wavelengths
    if stored.bad_bands and wavelengths:
        logger.warning("%s is used without its bad bands.", label(source, "cube"))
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
    """Write an image or a cube as float32. If the write fails, an earlier file stays whole.

    Args:
        path: the file, whose suffix names the format.
        array: `(H, W)` or `(H, W, B)`.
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
    if values.ndim not in (2, 3):
        raise CassiError(f"Cannot write shape {values.shape} to {path}. Give (H, W) or (H, W, B).")
    listed = None if wavelengths is None else [float(wavelength) for wavelength in wavelengths]
    if listed is not None and values.shape[2:] != (len(listed),):
        raise CassiError(
            f"{len(listed)} wavelengths do not fit a {times(values.shape)} array. Give (H, W, B), "
            "and one wavelength per band."
        )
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
