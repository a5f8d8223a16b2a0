"""Files of named arrays: HDF5 and NumPy, and the choice among their arrays. Nothing is ever unpickled."""

import logging
import re
import zipfile
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from cassikit.errors import CassiError
from cassikit.files.stored import Stored, check_claimed_size, is_series, times
from cassikit.files.units import physical
from cassikit.files.wavelengths import in_nanometres, stated_wavelengths

logger = logging.getLogger(__name__)

Shapes = Mapping[str, tuple[int, ...]]

MATLAB_NUMBERS = re.compile(r"double|single|logical|u?int\d+")
# The attributes of netCDF's conventions that change the values.
_CONVERSIONS = ("scale_factor", "add_offset", "_FillValue")
_WAVELENGTH_NAME = re.compile(r"(^|/|_)(wave(?!_?n)\w*|lambdas?|lam|wls?|bands)$", re.IGNORECASE)


def read_npy(path: Path) -> Stored:
    with path.open("rb") as stream:
        shape = _npy_shape(stream)
    if shape is None:
        raise CassiError(
            f"{path} holds no real numbers, but Python objects, text or complex ones. Save a plain array."
        )
    check_claimed_size(shape, path, mapped=is_series(shape))
    return Stored(np.load(path, mmap_mode="r" if is_series(shape) else None, allow_pickle=False))


def read_npz(path: Path, name: str | None, ranks: Collection[int]) -> Stored:
    shapes = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            with archive.open(member) as stream:
                if member.endswith(".npy") and (shape := _npy_shape(stream)) is not None:
                    shapes[member.removesuffix(".npy")] = shape
    with np.load(path, allow_pickle=False) as arrays:
        return pick(path, shapes, arrays.__getitem__, name, ranks)


def read_hdf5(path: Path, name: str | None, ranks: Collection[int], from_matlab: bool = False) -> Stored:
    """MATLAB's v7.3 files are HDF5 with the axes reversed."""
    import h5py

    shapes: dict[str, tuple[int, ...]] = {}
    items, minor, loaded = {}, [], []
    mapped: list[str] = []

    def reversed_axes(item: Any) -> bool:
        return from_matlab or "MATLAB_class" in item.attrs

    def visit(key: str, item: Any) -> None:
        if key.startswith("#") or "MATLAB_empty" in item.attrs or "MATLAB_sparse" in item.parent.attrs:
            return
        if "MATLAB_sparse" in item.attrs:
            items[key], shapes[key] = item, (int(item.attrs["MATLAB_sparse"]), len(item["jc"]) - 1)
            minor.append(key)
        elif not isinstance(item, h5py.Dataset):
            return
        elif from_matlab and h5py.check_ref_dtype(item.dtype):
            for number, reference in enumerate(item[()].ravel(), 1):
                minor.append(cell := f"{key}/{number}")
                visit(cell, content := file[reference])
                if isinstance(content, h5py.Group):
                    content.visititems(lambda field, value, cell=cell: visit(f"{cell}/{field}", value))
        elif MATLAB_NUMBERS.fullmatch(_matlab_class(item)):
            if item.dtype.kind == "c" or item.dtype.names == ("real", "imag"):
                minor.append(key)
            elif item.dtype.kind not in "biuf":
                return
            items[key], shapes[key] = item, (item.shape or ())[:: -1 if reversed_axes(item) else 1]
            is_plain = set(item.attrs).isdisjoint(_CONVERSIONS) and not reversed_axes(item)
            if is_series(shapes[key]) and is_plain and item.id.get_offset() is not None:
                mapped.append(key)

    def load(key: str) -> NDArray[Any]:
        loaded.append(item := items[key])
        if key in mapped:
            return np.memmap(path, item.dtype, "r", item.id.get_offset(), item.shape)
        values = _dense(item, shapes[key]).T if "MATLAB_sparse" in item.attrs else item[()]
        if values.dtype.names:
            values = values["real"] + 1j * values["imag"]
        if _matlab_class(item) == "logical":
            values = values.astype(bool)
        gain, offset, fill = ((key, item.attrs.get(key)) for key in _CONVERSIONS)
        return physical(values.T if reversed_axes(item) else values, path, gain, offset, fill)

    with h5py.File(path, "r") as file:
        file.visititems(visit)
        stored = pick(path, shapes, load, name and name.lstrip("/"), ranks, minor, mapped)
        for key, value in (*loaded[0].attrs.items(), *file.attrs.items()):
            is_list = (
                _WAVELENGTH_NAME.search(key) and np.ndim(value) and np.size(value) in stored.values.shape
            )
            if is_list and stored.values.ndim >= 3 and not stored.wavelengths:
                stored = replace(stored, wavelengths=stated_wavelengths(np.ravel(value), None, None, path))
    return stored


def hdf5_pages(
    path: Path, name: str | None
) -> tuple[tuple[int, ...], bool, Callable[[Any], NDArray[Any]]] | None:
    """A stack of frames: its shape, whether MATLAB wrote it, and a function that reads a part by its index.

    It is the named array of three axes, or the only one in a file that holds no image.
    """
    import h5py

    found: dict[str, tuple[int, ...]] = {}

    def visit(key: str, item: Any) -> None:
        is_numeric = isinstance(item, h5py.Dataset) and item.dtype.kind in "biuf"
        if is_numeric and sum(side > 1 for side in item.shape or ()) >= 2:
            found[key] = item.shape

    with h5py.File(path, "r") as file:
        file.visititems(visit)
        key = name.lstrip("/") if name else next(iter(found)) if len(found) == 1 else ""
        if len(found.get(key, ())) != 3 or (not name and "wavelengths" in file):
            return None
        attributes = dict(file[key].attrs)
    from_matlab = path.suffix.lower() == ".mat" or "MATLAB_class" in attributes

    def read(index: tuple[Any, ...]) -> NDArray[Any]:
        with h5py.File(path, "r") as file:
            values = file[key][index[::-1]].T if from_matlab else file[key][index]
        gain, offset, fill = ((key, attributes.get(key)) for key in _CONVERSIONS)
        return physical(values, path, gain, offset, fill)

    return found[key][:: -1 if from_matlab else 1], from_matlab, read


def _matlab_class(item: Any) -> str:
    """What another program wrote counts as numbers."""
    return np.asarray(item.attrs.get("MATLAB_class", "double")).astype(str).item()


def _dense(group: Any, shape: tuple[int, ...]) -> NDArray[Any]:
    from scipy.sparse import csc_array

    if "data" not in group:
        return np.zeros(shape)
    return csc_array((group["data"][()], group["ir"][()], group["jc"][()]), shape).toarray()


def _npy_shape(stream: IO[bytes]) -> tuple[int, ...] | None:
    """The shape in a `.npy` header, or `None` if the array is not numeric."""
    major, _ = np.lib.format.read_magic(stream)
    read = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    shape, _, dtype = read(stream)
    return shape if dtype.kind in "biuf" else None


def pick(
    path: Path,
    shapes: Shapes,
    load: Callable[[str], NDArray[Any]],
    name: str | None,
    ranks: Collection[int],
    minor: Collection[str] = (),
    mapped: Collection[str] = (),
) -> Stored:
    """The named array, or the only one whose number of axes is among `ranks`.

    The `minor` arrays, such as those in a struct of settings, are picked only where no other one fits.
    The `mapped` ones are series that stay on the disk.
    """

    def rank(key: str) -> int:
        return sum(side > 1 for side in shapes[key])

    def listed(keys: Collection[str]) -> str:
        return ", ".join(f"{key} ({times(shapes[key]) or 1})" for key in keys) or "no array of real numbers"

    if name is None:
        images = [key for key in shapes if rank(key) >= 2]
        fitting = [key for key in shapes if rank(key) in ranks] or images
        if 1 in ranks:
            fitting = [key for key in fitting if rank(key) == 1 and _WAVELENGTH_NAME.search(key)] or fitting
        plain = [key for key in fitting if key not in minor]
        if len(plain) == 1 < len(fitting):
            logger.warning("%s has %s. Reading the plain variable, %s.", path, listed(fitting), plain[0])
            fitting = plain
        if not fitting:
            raise CassiError(
                f"{path} holds no image or cube: it has {listed(shapes)}. Text, tables and other objects are "
                "not read. Save the array as a plain variable."
            )
        if len(fitting) > 1:
            raise CassiError(
                f"{path} holds several arrays that could be meant: {listed(fitting)}. "
                f"Pick one, as in {path}:{fitting[0]}"
            )
        name = fitting[0]
    if name not in shapes:
        raise CassiError(f"{path} has no array named {name!r}. It has {listed(shapes)}.")
    check_claimed_size(shapes[name], path, name in mapped)
    lists = [
        key
        for key in shapes
        if len(shapes[name]) >= 3 and rank(key) == 1 and max(shapes[key]) in shapes[name]
        if _WAVELENGTH_NAME.search(key)
    ]
    values = load(name)
    lists = [key for key in lists if key.rpartition("/")[0] == name.rpartition("/")[0]] or lists
    found = {numbers for key in lists if (numbers := in_nanometres(load(key).ravel()))}
    if lists and len(found) != 1:
        logger.warning("%s is read without wavelengths: %s gives no single list in nm.", path, listed(lists))
    return Stored(values, found.pop() if len(found) == 1 else None, name=name)
