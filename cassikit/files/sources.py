"""From what a user names, a path or an array, to stored values."""

import json
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cassikit.errors import CassiError
from cassikit.files import envi, matlab, variables
from cassikit.files.images import IMAGE_SUFFIXES, TIFF_SUFFIXES, read_band_folder, read_image
from cassikit.files.pixels import grey
from cassikit.files.stored import FIRST, LAST, PROVENANCE, Stored, is_series, reading, times
from cassikit.files.text import TEXT_SUFFIXES, read_text

PathLike = str | os.PathLike[str]
Source = PathLike | ArrayLike

_NAMED = {
    ".mat": matlab.read_mat,
    ".npz": variables.read_npz,
    ".h5": variables.read_hdf5,
    ".hdf5": variables.read_hdf5,
    ".hdf": variables.read_hdf5,
}
SUFFIXES = (".npy", *_NAMED, ".hdr", *IMAGE_SUFFIXES)
_MOST_CHANNELS = 9
_AXES = {"bands-first": FIRST, "bands-last": LAST}


@dataclass(frozen=True)
class Page:
    """One frame of a stack, counted from 0, which is read each time that it is needed."""

    stack: Source
    number: int
    read: Callable[[int], NDArray[Any]]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        with reading(path_of(self.stack) or Path()):
            return np.asarray(self.read(self.number), dtype)


def path_of(source: object) -> Path | None:
    """The file or folder behind a source, without any `:name`. `None` for an array."""
    return _split(source)[0] if isinstance(source, str | os.PathLike) else None


def label(source: object, role: str) -> str:
    """How a message starts when it speaks of this source."""
    if isinstance(source, Page):
        return f"The {role} {source.number + 1} of {source.stack if path_of(source.stack) else 'the stack'}"
    return f"The {role} {source}" if path_of(source) else f"The {role}"


def files_of(source: object) -> list[Path]:
    """Every file that reading this source opens."""
    path = path_of(source)
    if path is None or not path.exists():
        return []
    if path.is_dir():
        return list(path.iterdir())
    if path.suffix.lower() == ".hdr":
        return [path, *envi.data_of(path)]
    header = None if path.suffix.lower() in SUFFIXES + TEXT_SUFFIXES else envi.header_of(path)
    return [path, header] if header else [path]


def sigma_path(cube: Path) -> Path:
    """Where a cube's standard deviations go."""
    return cube.with_suffix(f".sigma{cube.suffix}")


def sigma_of(source: object) -> str | None:
    """The file of a cube's standard deviations, `NAME.sigma.EXT`, if there is one. It takes the same tags."""
    if not isinstance(source, str | os.PathLike):
        return None
    path, tags = _split(source)
    if not path.is_file():
        return None
    sigma = sigma_path(path)
    return ":".join([str(sigma), *tags]) if sigma.is_file() else None


def load(source: Source, role: str, ranks: Collection[int], series: bool = False) -> Stored:
    """An image or cube, with as many axes as one of `ranks`. With `series`, a time series will do too."""
    if isinstance(source, str | os.PathLike):
        stored = _open(source, ranks)
    else:
        detached = source.detach().cpu() if hasattr(source, "detach") else source
        stored = Stored(np.asarray(detached))
    values = stored.values
    if values.dtype.kind not in "biuf":
        raise CassiError(f"{label(source, role)} holds {values.dtype} values. Give real numbers.")
    if series and is_series(values.shape):
        return stored
    while values.ndim > max(ranks) and 1 in values.shape:
        values = values.squeeze(values.shape.index(1))
    if values.ndim == 2 and 1 in ranks and 1 in values.shape:  # MATLAB has no arrays of one axis.
        values = values.ravel()
    if values.ndim == 3 and 2 in ranks and values.shape[stored.band_axis] == 1:
        values = values.squeeze(stored.band_axis)
    if values.ndim == 3 and 3 not in ranks and values.shape[2] in (3, 4):
        values = grey(values, label(source, role))
    if values.ndim not in ranks or values.size == 0:
        wanted = " or ".join({2: "an image (H×W)", 3: "a cube (H×W×B)"}.get(rank, "a list") for rank in ranks)
        raise CassiError(f"{label(source, role)} has shape {times(values.shape) or '()'}. Give {wanted}.")
    return replace(stored, values=values)


def load_picture(source: Source, role: str) -> NDArray[Any]:
    """A grey or colour image as `(channels, H, W)`. Channels that are all alike count as one."""
    values = _open(source, (2, 3), colour=True).values if isinstance(source, str | os.PathLike) else source
    values = np.atleast_3d(load(values, role, (2, 3)).values)
    channels = values if values.shape[0] < values.shape[2] else np.moveaxis(values, 2, 0)
    if len(channels) > _MOST_CHANNELS:
        raise CassiError(
            f"{label(source, role)} has shape {times(values.shape)}. Give a grey or colour image."
        )
    if len(channels) == 4 and np.all(channels[3] == channels[3, 0, 0]):  # An opaque alpha channel.
        channels = channels[:3]
    return channels[:1] if (channels == channels[0]).all() else channels


def read_provenance(path: PathLike) -> dict[str, str]:
    """Read what made a cube, without reading the cube.

    Args:
        path: the cube's file.

    Returns:
        What `write` was given, such as the `camera`, `method`, `weights` and `version`. It is empty if the
        file records nothing, as a `.npy` file never does.

    Raises:
        CassiError: if the file is missing or damaged.

    Examples:
        >>> ck.write("made.h5", np.ones((4, 6, 2)), provenance={"camera": "/home/ada/camera.toml"})
        >>> read_provenance("made.h5")
        {'camera': 'camera.toml'}
    """
    file = existing(path)[0]
    with reading(file):
        text = _provenance_text(file)
    try:
        return {key: str(value) for key, value in json.loads(text).items()}
    except TypeError, ValueError, AttributeError:  # Nothing, or another program's field of that name.
        return {}


def _provenance_text(path: Path) -> Any:
    suffix = path.suffix.lower()
    if path.is_dir():
        return None
    if suffix == ".npz":
        with np.load(path, allow_pickle=False) as arrays:
            return str(arrays.get(PROVENANCE))
    if suffix == ".mat":
        return matlab.mat_text(path, PROVENANCE)
    if suffix in _NAMED:
        import h5py

        with h5py.File(path, "r") as file:
            return file.attrs.get(PROVENANCE)
    if suffix in TIFF_SUFFIXES:
        import tifffile

        with tifffile.TiffFile(path) as tiff:
            return (tiff.shaped_metadata or [{}])[0].get(PROVENANCE)
    headers = [file for file in files_of(path) if file.suffix.lower() == ".hdr"]
    return envi.envi_provenance(headers[0]) if headers else None


def existing(source: PathLike) -> tuple[Path, list[str]]:
    """A source's file, which must exist, and its tags."""
    path, tags = _split(source)
    with reading(path):
        if not path.exists():
            raise CassiError(f"{path}: no such file. Check the path.")
    return path, tags


def _split(source: PathLike) -> tuple[Path, list[str]]:
    """Part `cube.h5:data:bands-first` into the file and its tags. A file's own name may hold colons."""
    text = os.fspath(source)
    parts = text.split(":")
    for count in range(len(parts), 0, -1):
        if os.path.exists(":".join(parts[:count])):  # noqa: PTH110 (`Path.exists` raises on long names)
            return Path(":".join(parts[:count])), parts[count:]
    return Path(text), []


def _open(source: PathLike, ranks: Collection[int], colour: bool = False) -> Stored:
    path, tags = existing(source)
    axis = _AXES[tags.pop()] if tags and tags[-1] in _AXES else None
    name, suffix = ":".join(tags) or None, path.suffix.lower()
    with reading(path):
        if suffix in _NAMED and not path.is_dir():
            stored = _NAMED[suffix](path, name, ranks)
        elif name:
            raise CassiError(f"{path} holds no named arrays. Leave out ':{name}'.")
        elif path.is_dir():
            stored = read_band_folder(path)
        elif suffix == ".npy":
            stored = variables.read_npy(path)
        elif suffix in IMAGE_SUFFIXES:
            stored = read_image(path, colour)
        elif suffix in TEXT_SUFFIXES:
            stored = read_text(path)
        elif suffix == ".hdr":
            stored = envi.read_envi(path)
        elif header := envi.header_of(path):
            stored = envi.read_envi(header, path)
        else:
            raise CassiError(
                f"{path} is not a kind of file that cassikit reads. Give one of "
                f"{', '.join(SUFFIXES + TEXT_SUFFIXES)}, or a folder of band images."
            )
    return stored if axis is None or stored.labelled else replace(stored, band_axis=axis, labelled=True)
