"""A cube's values, made small enough for a page. `unpack` in `templates/viewer/cubes.js` undoes it."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from cassikit.data.folder import binned
from cassikit.files.arrays import Series, check_finite
from cassikit.pictures.colour import white_level

#: A value is kept as the square root of its share of its band's peak, in this many steps. It then errs by at
#: most the peak over the steps.
FINE_STEPS, COARSE_STEPS = 10_000, 1_000
#: Cubes of more values than this take the coarse steps, which compress better.
MAX_FINE_VALUES = 2**21


def pack(
    series: Series, frames: Sequence[int], bands: Sequence[int], shrink: int, name: str
) -> dict[str, Any]:
    """These frames and bands, averaged `shrink`×`shrink`. `name` starts a message about them.

    Returns:
        The compressed `codes`, their `steps`, the `peaks` of each frame's bands, and the `white` level.
    """
    height, width = (side // shrink for side in series.shape[-3:-1])
    steps = FINE_STEPS if len(frames) * len(bands) * height * width <= MAX_FINE_VALUES else COARSE_STEPS
    # Noise leaves few repeats but runs of zeros, and looking for no others is several times faster.
    compressor = zlib.compressobj(1, strategy=zlib.Z_RLE)
    parts, peaks, whites = [], [], []
    for frame in frames:
        values = series.frame(frame)
        check_finite(values, name if series.frames == 1 else f"{name}, in frame {frame},")
        planes = np.ascontiguousarray(binned(values.transpose(2, 0, 1), shrink))
        if planes.max() > 0:
            whites.append(white_level(planes.transpose(1, 2, 0)))
        for band in bands:
            magnitudes = np.abs(planes[band])
            peaks.append(float(magnitudes.max()))
            roots = np.copysign(np.sqrt(magnitudes / (peaks[-1] or 1)), planes[band])
            parts.append(compressor.compress(_as_bytes(np.rint(roots * steps).astype(np.int16))))
    codes = b"".join([*parts, compressor.flush()])
    return {"codes": codes, "steps": steps, "peaks": peaks, "white": max(whites, default=0)}


def _as_bytes(codes: np.ndarray) -> bytes:
    """Each code less the one before, plus 128: all the low bytes, then the high ones, which are mostly 0."""
    differences = np.diff(codes.ravel(), prepend=np.int16(0)) + 128
    return differences.astype(np.uint8).tobytes() + (differences >> 8).astype(np.uint8).tobytes()
