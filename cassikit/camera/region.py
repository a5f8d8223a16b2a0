"""The part of the sensor that a mask covers."""

import re

import numpy as np

from cassikit.errors import CassiError
from cassikit.files.arrays import Floats
from cassikit.files.stored import times

Region = tuple[slice, slice]

_ROI = re.compile(r"(\d+):(\d+),(\d+):(\d+)")
# A region may cut this many pixels off the mask along the dispersion, where its edge is dim anyway.
_MOST_CUT = 2


def lit_region(image: Floats) -> Region:
    """The rows and columns that the aperture covers, in an image of a mask on a dark surround."""
    spans = []
    for axis in (1, 0):
        profile = image.mean(axis)
        # A level that darkness shares, such as a dark frame left in, is not light.
        floor, top = min(profile.min(), np.quantile(image, 0.02)), np.quantile(profile, 0.98)
        lit = np.flatnonzero(profile >= floor + 0.25 * (top - floor))
        spans.append(slice(int(lit[0]), int(lit[-1]) + 1))
    return spans[0], spans[1]


def chosen_region(roi: str, image: Floats, axis: int) -> Region:
    """The region that `--roi` names in an image of a mask, which the prism moves along this axis."""
    match = _ROI.fullmatch(roi.replace(" ", ""))
    top, bottom, left, right = map(int, match.groups()) if match else (0, 0, 0, 0)
    if not (top < bottom <= image.shape[0] and left < right <= image.shape[1]):
        raise CassiError(
            f"--roi {roi} is no region of the {times(image.shape)} sensor. Give rows, then columns, as in "
            f"{as_roi(lit_region(image))}."
        )
    region = slice(top, bottom), slice(left, right)
    lit = lit_region(image)
    if max(region[axis].start - lit[axis].start, lit[axis].stop - region[axis].stop) > _MOST_CUT:
        raise CassiError(
            f"--roi {roi} cuts the mask along the dispersion, and the prism would carry the light that is "
            f"left out into the rest. The mask lies at {as_roi(lit)}: keep all its "
            f"{('rows', 'columns')[axis]}."
        )
    if image[region].max() < 0.25 * np.quantile(image[lit], 0.9):
        raise CassiError(f"--roi {roi} holds no light. The mask lies at {as_roi(lit)}.")
    return region


def as_roi(region: Region) -> str:
    """A region as `--roi` takes it."""
    return ",".join(f"{span.start}:{span.stop}" for span in region)


def without_skirt(image: Floats, region: Region) -> Region:
    """A region less the edge rows and columns whose open cells are under half as bright as those within."""
    spans = []
    for axis, span in enumerate(region):
        levels = np.quantile(image[region], 0.95, axis=1 - axis)
        first = np.argmax(levels >= levels[:6].max() / 2)
        last = np.argmax(levels[::-1] >= levels[-6:].max() / 2)
        spans.append(slice(span.start + int(first), span.stop - int(last)))
    return spans[0], spans[1]
