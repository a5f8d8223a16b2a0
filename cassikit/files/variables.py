"""Files of named arrays: MATLAB, HDF5 and NumPy. None of them is ever unpickled."""

import re
import zipfile
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from cassikit.errors import CassiError
from cassikit.files.stored import Stored, check_claimed_size, times
from cassikit.files.wavelengths import in_nanometres

Shapes = Mapping[str, tuple[int, ...]]

_WAVELENGTH_NAME = re.compile(r"(^|/|_)(wave\w*|lambdas?|lam|wls?|bands)$", re.IGNORECASE)
_MATLAB_NUMBERS = re.compile(r"double|single|logical|u?int\d+")


def read_npy(path: Path) -> Stored:
    with path.open("rb") as stream:
        shape = _npy_shape(stream)
    if shape is None:
        raise CassiError(f"{path} holds Python objects or text, not numbers. Save a plain numeric array.")
    check_claimed_size(shape, path)
    return Stored(np.load(path, allow_pickle=False))


def read_npz(path: Path, name: str | None, ranks: Collection[int]) -> Stored:
    shapes = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            with archive.open(member) as stream:
                if member.endswith(".npy") and (shape := _npy_shape(stream)) is not None:
                    shapes[member.removesuffix(".npy")] = shape
    with np.load(path, allow_pickle=False) as arrays:
        return _pick(path, shapes, arrays.__getitem__, name, ranks)


def read_mat(path: Path, name: str | None, ranks: Collection[int]) -> Stored:
    from scipy.io import matlab

    def load(key: str) -> NDArray[Any]:
        return matlab.loadmat(path, variable_names=[key], mat_dtype=True)[key]

    if matlab.matfile_version(str(path))[0] == 2:
        return read_hdf5(path, name, ranks, from_matlab=True)
    shapes = {key: shape for key, shape, kind in matlab.whosmat(path) if _MATLAB_NUMBERS.fullmatch(kind)}
    return _pick(path, shapes, load, name, ranks)


def read_hdf5(path: Path, name: str | None, ranks: Collection[int], from_matlab: bool = False) -> Stored:
    """MATLAB's v7.3 files are HDF5 with the axes reversed."""
    import h5py

    shapes = {}

    def reversed_axes(item: Any) -> bool:
        return from_matlab or "MATLAB_class" in item.attrs

    def visit(key: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.dtype.kind in "biuf" and not key.startswith("#"):
            shapes[key] = (item.shape or ())[:: -1 if reversed_axes(item) else 1]

    def load(key: str) -> NDArray[Any]:
        return file[key][()].T if reversed_axes(file[key]) else file[key][()]

    with h5py.File(path, "r") as file:
        file.visititems(visit)
        return _pick(path, shapes, load, name and name.lstrip("/"), ranks)


def _npy_shape(stream: IO[bytes]) -> tuple[int, ...] | None:
    """The shape in a `.npy` header, or `None` if the array is not numeric."""
    major, _ = np.lib.format.read_magic(stream)
    read = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    shape, _, dtype = read(stream)
    return shape if dtype.kind in "biuf" else None


def _pick(
    path: Path, shapes: Shapes, load: Callable[[str], NDArray[Any]], name: str | None, ranks: Collection[int]
) -> Stored:
    """The named array, or the only one whose number of axes is among `ranks`."""

    def rank(key: str) -> int:
        return sum(side > 1 for side in shapes[key])

    def listed(keys: Collection[str]) -> str:
        return ", ".join(f"{key} ({times(shapes[key]) or 1})" for key in keys) or "no numeric array"

    if name is None:
        images = [key for key in shapes if rank(key) >= 2]
        fitting = [key for key in shapes if rank(key) in ranks] or images
        if not fitting:
            raise CassiError(
                f"{path} holds no image or cube: it has {listed(shapes)}. Save the array as a plain variable."
            )
        if len(fitting) > 1:
            raise CassiError(
                f"{path} holds several arrays that could be meant: {listed(fitting)}. "
                f"Pick one, as in {path}:{fitting[0]}"
            )
        name = fitting[0]
    if name not in shapes:
        raise CassiError(f"{path} has no array named {name!r}. It has {listed(shapes)}.")
    check_claimed_size(shapes[name], path)
    lists = [
        key
        for key in shapes
        if len(shapes[name]) >= 3 and rank(key) == 1 and max(shapes[key]) in shapes[name]
        if _WAVELENGTH_NAME.search(key)
    ]
    return Stored(load(name), in_nanometres(load(lists[0]).ravel()) if len(lists) == 1 else None)
