"""Stacks of frames, as a camera records a time series."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cassikit.errors import CassiError
from cassikit.files.images import TIFF_SUFFIXES
from cassikit.files.sources import Page, Source, existing, load
from cassikit.files.stored import check_claimed_size, reading
from cassikit.files.tiff import tiff_pages
from cassikit.files.variables import hdf5_pages

Pages = tuple[int, Callable[[int], NDArray[Any]]]


def frames_in(source: Source, expected: tuple[int, ...]) -> list[Source]:
    """The frames of a stack, still unread, or else the source itself.

    Time is the first axis or the last, whichever leaves frames nearer the `expected` size.
    """
    count, read = _pages(source, expected) or (1, None)
    return [source] if count < 2 or read is None else [Page(source, number, read) for number in range(count)]


def _pages(source: Source, expected: tuple[int, ...]) -> Pages | None:
    import h5py

    if not isinstance(source, str | os.PathLike):
        return _of_array(load(source, "frame", (2, 3)).values, expected) if np.ndim(source) == 3 else None
    path, tags = existing(source)
    suffix = "" if path.is_dir() else path.suffix.lower()
    with reading(path):
        if suffix in TIFF_SUFFIXES:
            return None if tags else tiff_pages(path)
        if suffix in (".h5", ".hdf5", ".hdf", ".mat") and h5py.is_hdf5(path):
            if (found := hdf5_pages(path, ":".join(tags) or None)) is None:
                return None
            pages = _along_time(*found, expected)
            if pages:
                check_claimed_size(found[0][1:] if pages[0] == found[0][0] else found[0][:2], path)
            return pages
    if suffix == ".npy" and not tags:
        with suppress(ValueError, OSError, EOFError):  # A bad file is reported when it is read as a frame.
            values = np.load(path, mmap_mode="r", allow_pickle=False)
            return _of_array(values, expected) if values.ndim == 3 else None
    if suffix in (".mat", ".npz"):  # These cannot be read in parts.
        try:
            load(source, "frame", (2,))
        except CassiError:
            with suppress(CassiError):
                stored = load(source, "frame", (3,))
                return None if stored.wavelengths else _of_array(stored.values, expected, suffix == ".mat")
    return None


def _of_array(values: NDArray[Any], expected: tuple[int, ...], from_matlab: bool = False) -> Pages | None:
    return _along_time(values.shape, from_matlab, values.__getitem__, expected)


def _along_time(
    shape: tuple[int, ...], from_matlab: bool, read: Callable[[Any], NDArray[Any]], expected: tuple[int, ...]
) -> Pages | None:
    first, last = (np.abs(np.log(np.divide(size, expected) + 1e-9)).sum() for size in (shape[1:], shape[:2]))
    whole = slice(None)
    if first < last or (first == last and not from_matlab):
        return shape[0], lambda number: read((number, whole, whole))
    if shape[2] in (3, 4):  # A picture, unless MATLAB wrote it and its channels differ.
        planes = read((whole, whole, slice(3)))
        if not from_matlab or (planes == planes[..., :1]).all():
            return None
    return shape[2], lambda number: read((whole, whole, number))
