"""From a mask and the settings beside it to a camera's geometry."""

import logging
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from cassikit.camera.masks import Mask
from cassikit.errors import CassiError
from cassikit.files.sources import SUFFIXES, PathLike, load, path_of
from cassikit.files.wavelengths import FALLING, LONGEST, SHORTEST, in_nanometres, read_wavelength_list
from cassikit.limits import MAX_BANDS, MAX_SIDE
from cassikit.operators.wavelengths import FIELD_WAVELENGTHS, default_wavelengths

logger = logging.getLogger(__name__)

Wavelengths = PathLike | Sequence[float]
RANGE = re.compile(r"\s*(\d+\.?\d*)\s*:\s*(\d+\.?\d*)\s*")
DEFAULT_STEP, DEFAULT_DIRECTION = 2.0, "right"


@dataclass
class Geometry:
    """What the user said of the bands. The rest comes from the mask's own form, or is the default.

    Attributes:
        wavelengths: a list in nm, a file that holds one, or `"FIRST:LAST"`.
        prefix: how the user spells these settings: `--` for flags, and nothing for a file's fields.
    """

    bands: int | None = None
    step: float | None = None
    direction: str | None = None
    wavelengths: Wavelengths | None = None
    prefix: str = "--"

    def __post_init__(self) -> None:
        self.listed = self._read_wavelengths()
        if self.bands is None and self.listed:
            self.bands = len(self.listed)

    def of(self, mask: Mask, name: str) -> dict[str, Any]:
        """The fields of a `Camera` with this mask."""
        flag = self.prefix
        for setting, asked, implied in (("bands", self.bands, mask.bands), ("step", self.step, mask.step)):
            if None not in (asked, implied) and asked != implied:
                raise CassiError(f"{name} is made for {flag}{setting} {implied}, not {asked}. Use that.")
        if self.direction and mask.direction and self.direction != mask.direction:
            shifted = f"{name} is shifted for {flag}direction {mask.direction}, not {self.direction}."
            if mask.values.ndim == 3:
                raise CassiError(f"{shifted} Use that.")
            logger.warning("%s Only its pattern is used.", shifted)
        bands = next(n for n in (self.bands, mask.bands, len(FIELD_WAVELENGTHS)) if n is not None)
        step = next(step for step in (self.step, mask.step, DEFAULT_STEP) if step is not None)
        if not 1 <= bands <= MAX_BANDS:
            raise CassiError(f"{flag}bands {bands} is out of range. Give 1 to {MAX_BANDS}.")
        if not (math.isfinite(step) and 0 <= step * max(bands - 1, 1) <= MAX_SIDE):
            raise CassiError(
                f"{flag}step {step:g} is out of range. Give a positive step that spreads the bands over at "
                f"most {MAX_SIDE} pixels, with {flag}direction left or up if longer wavelengths move so."
            )
        return {
            "mask": mask.values,
            "wavelengths": self.per_band(bands, mask.wavelengths),
            "step": float(step),
            "direction": self.direction or mask.direction or DEFAULT_DIRECTION,
            "shifts": mask.shifts,
        }

    def per_band(self, bands: int, stored: Sequence[float] | None = None) -> tuple[float, ...]:
        """One wavelength for each band: as given, as `stored` in a file, or by default."""
        if self.listed:
            if len(self.listed) != bands:
                count = len(self.listed)
                raise CassiError(f"{self.prefix}wavelengths lists {count} bands, not {bands}. Give one each.")
            return self.listed
        if self.wavelengths is not None:
            first, last = map(float, str(self.wavelengths).split(":"))
            return self._checked(np.linspace(first, last, bands).tolist())
        if stored:
            return self._checked(stored)
        if bands != len(FIELD_WAVELENGTHS):
            logger.warning(
                "Taking the %d bands to run evenly from 450 to 650 nm. %swavelengths sets others.",
                *(bands, self.prefix),
            )
        return default_wavelengths(bands)

    def _read_wavelengths(self) -> tuple[float, ...] | None:
        """The wavelengths, if they are given one by one."""
        given, name = self.wavelengths, f"{self.prefix}wavelengths {self.wavelengths}"
        if given is None or (isinstance(given, str) and RANGE.fullmatch(given)):
            return None
        if not isinstance(given, str | os.PathLike):
            return self._checked(given)
        path = path_of(given) or Path()
        if not path.is_file():
            raise CassiError(f"{name}: no such file. Give a file, or a range such as 450:650.")
        if path.suffix.lower() not in SUFFIXES:
            return read_wavelength_list(path)
        stored = load(given, "wavelength list", (1, 3))
        if stored.wavelengths is None and stored.values.squeeze().ndim > 1:
            raise CassiError(f"{name} is a cube with no wavelengths. Give a list.")
        return self._checked(stored.wavelengths or stored.values.ravel()[: MAX_BANDS + 1].tolist())

    def _checked(self, wavelengths: Sequence[float]) -> tuple[float, ...]:
        listed = in_nanometres(wavelengths)
        if listed is None or any(before >= after for before, after in pairwise(listed)):
            raise CassiError(
                f"{self.prefix}wavelengths must rise from band to band, between {SHORTEST} and {LONGEST} nm. "
                + FALLING
            )
        return listed
