"""MATLAB files. An array in a struct or cell array is named by its path, as in `data/meas` or `shots/2`."""

import re
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cassikit.files.stored import Stored
from cassikit.files.variables import MATLAB_NUMBERS, pick, read_hdf5


def read_mat(path: Path, name: str | None, ranks: Collection[int]) -> Stored:
    from scipy.io import matlab
    from scipy.sparse import issparse

    name = name and re.sub(r"[.({]", "/", name).replace(")", "").replace("}", "")
    if matlab.matfile_version(str(path))[0] == 2:
        return read_hdf5(path, name, ranks, from_matlab=True)
    try:
        listed = matlab.whosmat(path)
    except TypeError:  # It cannot list a string, datetime or table, which `loadmat` steps over.
        listed, arrays = [], _arrays(path, None)
    else:
        holders = [key for key, _, kind in listed if kind in ("struct", "cell", "object", "sparse")]
        arrays = _arrays(path, holders) if holders else {}
    shapes = {key: shape for key, shape, kind in listed if MATLAB_NUMBERS.fullmatch(kind) and key[0] != "_"}
    shapes |= {key: array.shape for key, array in arrays.items()}

    def load(key: str) -> NDArray[Any]:
        array = arrays[key] if key in arrays else _arrays(path, [key])[key]
        return array.toarray() if issparse(array) else array

    minor = [key for key, array in arrays.items() if "/" in key or issparse(array)]
    return pick(path, shapes, load, name, ranks, minor)


def mat_text(path: Path, name: str) -> str:
    """The text in a variable, which is empty if there is no such variable."""
    from scipy.io import matlab

    if matlab.matfile_version(str(path))[0] < 2:
        return str(matlab.loadmat(path, variable_names=[name], squeeze_me=True).get(name, ""))
    import h5py

    with h5py.File(path, "r") as file:
        if isinstance(item := file.get(name), h5py.Dataset) and item.dtype == np.uint16:
            return item[()].astype("<u2").tobytes().decode("utf-16-le", "replace")
        return str(file.attrs.get(name, ""))


def _arrays(path: Path, names: list[str] | None) -> dict[str, Any]:
    """The numeric arrays in these variables, or in all."""
    from scipy.io import loadmat

    def read(mat_dtype: bool) -> dict[str, Any]:
        variables = loadmat(path, variable_names=names, mat_dtype=mat_dtype)
        return dict(leaf for key, value in variables.items() if key[0] != "_" for leaf in _leaves(key, value))

    with warnings.catch_warnings(record=True, action="always") as caught:
        # MATLAB stores whole doubles as small integers. `mat_dtype` undoes that, but drops imaginary parts.
        arrays = read(mat_dtype=True)
        if any(warning.category is np.exceptions.ComplexWarning for warning in caught):
            arrays |= {key: array for key, array in read(mat_dtype=False).items() if array.dtype.kind == "c"}
    return arrays


def _leaves(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    from scipy.io.matlab import MatlabFunction, MatlabOpaque

    if isinstance(value, MatlabFunction | MatlabOpaque) or not hasattr(value, "dtype"):
        return
    if value.dtype.kind in "biufc":
        yield key, value
    elif value.dtype.names:
        for number, record in enumerate(np.asarray(value).ravel("F"), 1):
            for field in value.dtype.names:
                yield from _leaves(
                    f"{key}/{number}/{field}" if value.size > 1 else f"{key}/{field}", record[field]
                )
    elif value.dtype.kind == "O":
        for number, cell in enumerate(value.ravel("F"), 1):
            yield from _leaves(f"{key}/{number}", cell)
