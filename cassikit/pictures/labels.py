"""What cubes and their axes are called, in pages, plots and tables."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path

from cassikit.camera.geometry import Geometry, Wavelengths
from cassikit.data.folder import CAVE_WAVELENGTHS, is_like_cave
from cassikit.files.sources import label, path_of
from cassikit.operators.wavelengths import default_wavelengths

logger = logging.getLogger(__name__)

#: Names that are longer than this lose the words that they all share.
LONG_NAME = 24


def band_wavelengths(source: object, bands: int, given: Wavelengths | None) -> tuple[float, ...]:
    """The wavelengths of a cube that stores none: those that the user gave, or else the defaults."""
    if given is not None:
        return Geometry(wavelengths=given).per_band(bands)
    assumed = CAVE_WAVELENGTHS if is_like_cave(path_of(source), bands) else default_wavelengths(bands)
    logger.warning(
        "%s has no wavelengths, so its bands are taken to run from %g to %g nm. --wavelengths sets others.",
        *(label(source, "cube"), assumed[0], assumed[-1]),
    )
    return assumed


def value_title(provenances: Sequence[Mapping[str, str]]) -> str:
    """The title of an axis of values. It names their `units` if every cube records the same."""
    units = {provenance.get("units", "") for provenance in provenances}
    shared = units.pop() if len(units) == 1 else ""
    return shared[:1].upper() + shared[1:] or "Value, as stored"


def short_names(sources: Sequence[object]) -> list[str]:
    """A short name for each file or array, which no other has."""
    groups: dict[str, list[int]] = defaultdict(list)
    for index, source in enumerate(sources):
        groups[_stem(source) or f"Cube {index + 1}"].append(index)
    names = {}
    for stem, indices in groups.items():
        if len(indices) == 1:
            names[indices[0]] = stem
            continue
        for index, mark in zip(indices, _marks([sources[index] for index in indices]), strict=True):
            names[index] = mark if len(groups) == 1 and mark[:1].isalpha() else f"{stem} ({mark})"
    return _without_shared_words([names[index] for index in range(len(sources))])


def _stem(source: object) -> str:
    if (path := path_of(source)) is None:
        return ""
    return path.resolve().name if path.is_dir() else path.stem


def _marks(sources: Sequence[object]) -> list[str]:
    """What tells files of one stem apart: the array's name, the suffix, the nearest folder, or a number."""
    traits = []
    for source in sources:
        path = path_of(source) or Path()
        array = Path(str(source)).name.removeprefix(path.name).lstrip(":")
        traits.append([array, path.suffix, *(folder.name for folder in path.absolute().parents)])
    for marks in zip(*traits, strict=False):
        if all(marks) and len(set(marks)) == len(marks):
            return list(marks)
    return [str(number) for number in range(1, len(sources) + 1)]


def _without_shared_words(names: list[str]) -> list[str]:
    if len(names) == 1 or max(map(len, names)) <= LONG_NAME:
        return names
    words = [re.split(r"([-_ ]+)", name) for name in names]
    start = _shared_count(words)
    end = _shared_count([parts[start:][::-1] for parts in words])
    shortened = ["".join(parts[start : len(parts) - end]) for parts in words]
    if not all(shortened):
        return names
    return [f"{'…' if start else ''}{name}{'…' if end else ''}" for name in shortened]


def _shared_count(lists: Sequence[Sequence[str]]) -> int:
    """How many leading entries the lists have in common."""
    return len(list(takewhile(lambda entries: len(set(entries)) == 1, zip(*lists, strict=False))))
