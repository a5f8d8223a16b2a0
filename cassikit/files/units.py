"""From stored numbers to the values that they stand for: gains, offsets and the no-data value."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cassikit.errors import CassiError

logger = logging.getLogger(__name__)

#: What a file calls a field, and its numbers. `None` if the file lacks it.
Field = tuple[str, ArrayLike | None]


def physical(
    values: NDArray[Any], path: Path, gain: Field, offset: Field, no_data: Field, band_axis: int = -1
) -> NDArray[Any]:
    """`gain · values + offset`, each given once or per band. No data is 0 in a cube, and NaN in an image."""
    if values.dtype.kind not in "iuf":
        return values
    bands = values.shape[band_axis] if values.ndim >= 3 else 1
    missing = np.zeros((), bool)
    if no_data[1] is not None:
        # A Python float is compared at the precision of the values, as it was stored.
        marker = float(_numbers(no_data, 1, path)[0])
        with np.errstate(over="ignore"):
            missing = np.isnan(values) if np.isnan(marker) else values == marker
    for field, operation, neutral in ((gain, np.multiply, 1), (offset, np.add, 0)):
        if field[1] is not None and ((numbers := _numbers(field, bands, path)) != neutral).any():
            shape = [1] * values.ndim
            shape[band_axis if len(numbers) > 1 else 0] = len(numbers)
            values = operation(values, numbers.reshape(shape), dtype=np.float32)
            logger.warning("%s: its '%s' field is applied to the stored values.", path, field[0])
    if missing.any():
        # In a frame, 0 would pass for a measurement. A marker of 0 is a mask's closed cell, though.
        filler = 0 if bands > 1 or marker == 0 else np.float32("nan")
        values = np.where(missing, filler, values)
        logger.warning(
            "%s: %d values equal its '%s', and read as %g.", path, missing.sum(), no_data[0], filler
        )
    return values


def _numbers(field: Field, bands: int, path: Path) -> NDArray[np.float64]:
    name, given = field
    try:
        numbers = np.asarray(given, float).ravel()
    except ValueError as error:
        raise CassiError(f"{path}: '{name}' is not all numbers ({error}). Correct it.") from error
    if len(numbers) not in (1, bands):
        raise CassiError(f"{path}: '{name}' has {len(numbers)} entries, not {bands}. Correct it.")
    return numbers
