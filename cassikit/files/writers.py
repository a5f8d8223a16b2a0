"""Writing frames and cubes. Large cubes go out a part at a time, so that they are never copied whole."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cassikit.errors import CassiError
from cassikit.files.envi import write_envi
from cassikit.files.stored import PROVENANCE

Wavelengths = Sequence[float] | None
_MAT_BYTES = 2**31
# The folders of an absolute path, on any system, wherever it stands in a text.
_FOLDERS = re.compile(r"(?<![\w.:/\\])(?:[A-Za-z]:|~\w*)?[/\\]+(?!\s)(?:[^/\\]*[^/\\\s~:][/\\]+(?=\S))*")


def provenance_text(provenance: Mapping[str, object] | None) -> str:
    """The JSON that a file keeps, or nothing. An absolute path is cut down to the name at its end."""
    if not provenance:
        return ""
    return json.dumps({key: _FOLDERS.sub("", str(value)) for key, value in provenance.items()})


def _write_npy(path: Path, values: NDArray[Any], wavelengths: Wavelengths, provenance: str) -> None:
    header = {"descr": "<f4", "fortran_order": False, "shape": values.shape}
    with path.open("wb") as stream:
        np.lib.format.write_array_header_1_0(stream, header)
        for _, block in _blocks(values):
            stream.write(block.data)


def _write_npz(path: Path, values: NDArray[Any], wavelengths: Wavelengths, provenance: str) -> None:
    with path.open("wb") as stream:
        np.savez(stream, **_variables(values, wavelengths), **_notes(provenance))


def _write_mat(path: Path, values: NDArray[Any], wavelengths: Wavelengths, provenance: str) -> None:
    from scipy.io import savemat

    if values.nbytes >= _MAT_BYTES:
        raise CassiError(f"{path.name}: a .mat file holds under 2 GB. Write .h5, which MATLAB also reads.")
    with path.open("wb") as stream:
        savemat(stream, _variables(values, wavelengths) | _notes(provenance))


def _write_hdf5(path: Path, values: NDArray[Any], wavelengths: Wavelengths, provenance: str) -> None:
    import h5py

    # Through a Python file, a full disk is an OSError like any other.
    with path.open("w+b") as stream, h5py.File(stream, "w") as file:
        file.attrs.update(_notes(provenance))
        for name, array in _variables(values, wavelengths).items():
            dataset = file.create_dataset(name, array.shape, array.dtype)
            for rows, block in _blocks(array):
                dataset[rows] = block


def _write_tiff(path: Path, values: NDArray[Any], wavelengths: Wavelengths, provenance: str) -> None:
    import tifffile

    notes: dict[str, Any] = {"axes": "CYX"[-values.ndim :]} | _notes(provenance)
    if wavelengths is not None:
        notes["wavelengths"] = list(wavelengths)
    pages = np.moveaxis(values, 2, 0) if values.ndim == 3 else values
    tifffile.imwrite(path, pages, photometric="minisblack", metadata=notes)


def _variables(values: NDArray[Any], wavelengths: Wavelengths) -> dict[str, Any]:
    """`img` is the field's name for a cube."""
    return {"img": values} | ({} if wavelengths is None else {"wavelengths": np.array(wavelengths)})


def _notes(provenance: str) -> dict[str, Any]:
    return {PROVENANCE: provenance} if provenance else {}


def _blocks(values: NDArray[Any], rows: int = 16) -> Iterator[tuple[slice, NDArray[Any]]]:
    for start in range(0, len(values), rows):
        window = slice(start, start + rows)
        yield window, np.ascontiguousarray(values[window])


WRITERS: dict[str, Callable[[Path, NDArray[Any], Wavelengths, str], None]] = {
    ".npy": _write_npy,
    ".npz": _write_npz,
    ".mat": _write_mat,
    ".h5": _write_hdf5,
    ".hdf5": _write_hdf5,
    ".tif": _write_tiff,
    ".tiff": _write_tiff,
    ".hdr": write_envi,
}
