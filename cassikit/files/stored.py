"""What every reader returns, and the checks that they share."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cassikit.errors import CassiError
from cassikit.limits import MAX_SIDE, MAX_VOXELS

FIRST, LAST = 0, 2
#: The variable, attribute or header field that says what made a cube. It holds a JSON object of text.
PROVENANCE = "provenance"


@dataclass(frozen=True)
class Stored:
    """An array as its file holds it.

    Attributes:
        band_axis: where this format keeps the bands of a cube, `FIRST` or `LAST`.
        labelled: whether the file states that axis, or it is only the format's custom.
        white: the top of the integers' range, where the file states one.
        bad_bands: the bands that the file marks as unusable, counted from 0.
        name: the array's name, in a file of several.
        divisor: what the file's integers have been divided by already.
    """

    values: NDArray[Any]
    wavelengths: tuple[float, ...] | None = None
    band_axis: int = LAST
    labelled: bool = False
    white: int | None = None
    bad_bands: tuple[int, ...] = ()
    name: str | None = None
    divisor: float = 1


def is_series(shape: Sequence[int]) -> bool:
    """Whether an array is a time series of cubes. With an axis of 1, it is only a cube."""
    return len(shape) == 4 and min(shape) > 1


def check_claimed_size(shape: Sequence[int], path: Path, mapped: bool = False) -> None:
    """Refuse what a header claims, before any memory is set aside for it.

    A series that is `mapped` from the disk is read one cube at a time, so it may have any length.
    """
    held = shape[1:] if mapped else shape
    if max(held, default=0) > MAX_SIDE or math.prod(map(int, held)) > MAX_VOXELS:
        raise CassiError(
            f"{path} claims to hold {times(shape)} values, past the limit of {MAX_SIDE} a side and "
            f"{MAX_VOXELS} in all. Its header may be damaged; if not, crop or bin the data."
        )


def full_range(values: NDArray[Any]) -> int:
    """The value of white in an 8-bit or 16-bit image, and otherwise 1."""
    is_image = values.dtype.kind in "iu" and values.dtype.itemsize <= 2
    return int(np.iinfo(values.dtype).max) if is_image else 1


def sha256_of(file: Path) -> str:
    with reading(file), file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def times(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a format's library raises on a bad file into a message that names the file."""
    try:
        yield
    except CassiError, MemoryError:
        raise
    except PermissionError as error:
        raise CassiError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error
    except Exception as error:
        cause = (str(error) or type(error).__name__).splitlines()[0].rstrip(".")
        raise CassiError(
            f"Cannot read {path} ({cause}). It is cut short, damaged, or not the kind of file that its "
            "name says. Copy or export it again."
        ) from error
