"""What image formats share: colour channels, transparency and orientation."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cassikit.errors import CassiError

logger = logging.getLogger(__name__)


def grey(values: NDArray[Any], name: Path | str) -> NDArray[Any]:
    """The one channel of a grey image that was saved with colour or alpha channels."""
    colours = values[..., : 3 if values.shape[-1] >= 3 else 1]
    if not np.array_equal(colours, np.broadcast_to(colours[..., :1], colours.shape), equal_nan=True):
        raise CassiError(
            f"{name} is a colour picture. A CASSI frame, a mask and a band are each one grey image: "
            "export the monochrome sensor's raw values."
        )
    return without_alpha(values, list(range(colours.shape[-1], values.shape[-1])), name)[..., 0]


def without_alpha(values: NDArray[Any], alphas: list[int], name: Path | str) -> NDArray[Any]:
    """The values less these channels of their last axis."""
    if not alphas:
        return values
    if (values[..., alphas] != values[..., alphas].max()).any():
        logger.warning("%s is partly transparent. Its alpha channel is left out.", name)
    return np.delete(values, alphas, -1)


def upright(
    values: NDArray[Any], orientation: int, path: Path, rows: int = 0, columns: int = 1
) -> NDArray[Any]:
    """An image as viewers show it, by the Orientation tag of TIFF and Exif."""
    if orientation not in range(2, 9):
        return values
    logger.warning(
        "%s is turned as its Orientation tag (%d) says, the way viewers show it.", path, orientation
    )
    if orientation >= 5:
        values = values.swapaxes(rows, columns)
    if orientation in (2, 3, 6, 7):
        values = np.flip(values, columns)
    if orientation in (3, 4, 7, 8):
        values = np.flip(values, rows)
    return values.copy()
