"""Writing a time series of cubes, `(T, H, W, B)`, one cube at a time."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cassikit.errors import CassiError
from cassikit.files.atomic import atomic
from cassikit.files.stored import PROVENANCE, times
from cassikit.files.writers import WRITERS, provenance_text

Append = Callable[[NDArray[np.float32]], object]
Shape = tuple[int, ...]
#: A `.mat` or `.npz` file cannot be written in parts, so its series is gathered in memory, up to this size.
MOST_GATHERED = 2**29


def check_series(path: Path, shape: Shape) -> None:
    """Refuse a format that cannot take this series."""
    suffix = path.suffix.lower()
    if suffix == ".hdr":
        raise CassiError(f"Cannot write {path}: an ENVI file holds no time series. Write .h5, .tif or .npy.")
    if suffix not in _STREAMS and 4 * math.prod(shape) > MOST_GATHERED:
        raise CassiError(
            f"Cannot write {path}: a series of {times(shape)} is too large for a {suffix} file. Write .h5, "
            "which MATLAB also reads."
        )


@contextmanager
def series_writer(
    path: Path, shape: Shape, wavelengths: Sequence[float] | None, provenance: Mapping[str, str] | None
) -> Iterator[Append]:
    """Yield a function that takes each `(H, W, B)` cube in turn. The file appears when the block succeeds."""
    check_series(path, shape)
    start = _STREAMS.get(path.suffix.lower(), _gathered)
    with atomic(path) as scratch, start(scratch, shape, wavelengths, provenance_text(provenance)) as append:
        yield append


@contextmanager
def _npy(path: Path, shape: Shape, wavelengths: Sequence[float] | None, provenance: str) -> Iterator[Append]:
    with path.open("wb") as stream:
        np.lib.format.write_array_header_1_0(stream, {"descr": "<f4", "fortran_order": False, "shape": shape})
        yield lambda cube: stream.write(np.ascontiguousarray(cube, "<f4").data)


@contextmanager
def _hdf5(path: Path, shape: Shape, wavelengths: Sequence[float] | None, provenance: str) -> Iterator[Append]:
    import h5py

    with path.open("w+b") as stream, h5py.File(stream, "w") as file:
        if provenance:
            file.attrs[PROVENANCE] = provenance
        if wavelengths is not None:
            file["wavelengths"] = np.array(wavelengths)
        dataset, numbers = file.create_dataset("img", shape, np.float32), count()
        yield lambda cube: dataset.__setitem__(next(numbers), cube)


@contextmanager
def _tiff(path: Path, shape: Shape, wavelengths: Sequence[float] | None, provenance: str) -> Iterator[Append]:
    import tifffile

    notes: dict[str, Any] = {"axes": "TCYX", "wavelengths": wavelengths, PROVENANCE: provenance}
    place = tifffile.imwrite(
        path,
        shape=(shape[0], shape[3], *shape[1:3]),
        dtype="<f4",
        photometric="minisblack",
        metadata={key: value for key, value in notes.items() if value},
        bigtiff=4 * math.prod(shape) > 2**31,
        returnoffset=True,
    )
    assert place is not None
    with path.open("r+b") as stream:
        stream.seek(place[0])
        yield lambda cube: stream.write(np.ascontiguousarray(np.moveaxis(cube, 2, 0), "<f4").data)


@contextmanager
def _gathered(
    path: Path, shape: Shape, wavelengths: Sequence[float] | None, provenance: str
) -> Iterator[Append]:
    values, numbers = np.empty(shape, np.float32), count()
    yield lambda cube: np.copyto(values[next(numbers)], cube)
    WRITERS[path.suffix.lower()](path, values, wavelengths, provenance)


_STREAMS = {".npy": _npy, ".h5": _hdf5, ".hdf5": _hdf5, ".tif": _tiff, ".tiff": _tiff}
