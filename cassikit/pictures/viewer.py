"""`view`: cubes as one self-contained HTML page."""

import logging
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cassikit.camera.geometry import Wavelengths
from cassikit.errors import CassiError
from cassikit.files.arrays import Series, read_sigma
from cassikit.files.outputs import Output, check_suffix, claim
from cassikit.files.sources import PathLike, Source, label, path_of, read_provenance
from cassikit.files.stored import times
from cassikit.pictures.colour import band_tints, is_visible, rgb_weights
from cassikit.pictures.labels import band_wavelengths, short_names, value_title
from cassikit.pictures.packing import pack
from cassikit.pictures.pages import render_page
from cassikit.pictures.tables import write_text

logger = logging.getLogger(__name__)

#: Larger cubes are averaged down to this many values each, and a series to twice as many in all.
MAX_VALUES = 2**24
#: The most that a page may hold. A browser keeps them in 1 GiB.
MAX_PAGE_VALUES = 2**28
_FRAMES = re.compile(r"(\d{0,9}):(\d{0,9})(?::([1-9]\d{0,8}))?")


@dataclass
class Shown:
    """A cube or a series, and which of its frames the page shows."""

    name: str
    source: Source
    series: Series
    sigma: Series | None
    frames: range

    @property
    def size(self) -> tuple[int, ...]:
        return self.series.shape[-3:-1]

    @property
    def count(self) -> int:
        return len(self.frames) * math.prod(self.series.shape[-3:])

    def least_shrink(self) -> int:
        limit = MAX_VALUES if len(self.frames) == 1 else 2 * MAX_VALUES
        return min(math.ceil(math.sqrt(self.count / limit)), *self.size)


def view(
    cubes: Source | Sequence[Source] | Mapping[str, Source],
    out: PathLike,
    wavelengths: Wavelengths | None = None,
    *,
    frames: str = ":",
) -> Path:
    """Write a page that shows cubes side by side: in colour, band by band, and as the spectra of regions.

    If `NAME.sigma.EXT` lies beside a cube's file, the page shows its σ too.

    Args:
        cubes: a file or array, a list of them, or a mapping from titles to them. Each is `(H, W, B)`, or
            `(T, H, W, B)` for a time series.
        out: the `.html` file.
        wavelengths: for the cubes that store none: a list in nm, a file, or `"FIRST:LAST"`.
        frames: which frames of a time series to show, as `"START:STOP"` or `"START:STOP:STEP"`, from 0.

    Returns:
        The path of the page.

    Raises:
        CassiError: if a file cannot be read or written, or the cubes are too many for one page.
    """
    sources = _named(cubes)
    check_suffix(out, ".html", ".htm")
    with claim([Output(Path(out), named=True)], [wavelengths, *(source for _, source in sources)]):
        shown: list[Shown] = []
        for name, source in sources:
            shown.append(_open(name, source, frames))
            _check_total(shown)
        cards = [_card(cube, _shrink(cube, shown), wavelengths) for cube in shown]
        title = ", ".join(cube.name for cube in shown)
        values = value_title([card["provenance"] for card in cards])
        write_text(Path(out), render_page("viewer.html", title=title, cards=cards, value_title=values))
    return Path(out)


def _named(cubes: Source | Sequence[Source] | Mapping[str, Source]) -> list[tuple[str, Any]]:
    if isinstance(cubes, Mapping):
        named = [(str(name), source) for name, source in cubes.items()]
    else:
        sources: list[Any] = list(cubes) if isinstance(cubes, list | tuple) else [cubes]
        named = list(zip(short_names(sources), sources, strict=True))
    if not named:
        raise CassiError("There is no cube to view. Give at least one.")
    return named


def _open(name: str, source: Source, frames: str) -> Shown:
    if not (match := _FRAMES.fullmatch(frames)):
        raise CassiError(
            f"--frames {frames} is not a range. Give START:STOP or START:STOP:STEP, as in 0:50:5."
        )
    series = Series(source)
    chosen = range(series.frames)
    if series.frames > 1:
        chosen = chosen[slice(*(int(number) if number else None for number in match.groups()))]
    if not chosen:
        raise CassiError(
            f"{label(source, 'series')} has none of --frames {frames}. Choose from 0:{series.frames}."
        )
    return Shown(name, source, series, read_sigma(source, series.shape), chosen)


def _shrink(cube: Shown, shown: Sequence[Shown]) -> int:
    """Cubes of one size are averaged alike, so that they can be compared pixel by pixel."""
    return max(other.least_shrink() for other in shown if other.size == cube.size)


def _check_total(shown: Sequence[Shown]) -> None:
    total = sum((2 if cube.sigma else 1) * cube.count // _shrink(cube, shown) ** 2 for cube in shown)
    if total > MAX_PAGE_VALUES:
        raise CassiError(
            f"With {shown[-1].name}, the page would hold {total} values, past the limit of "
            f"{MAX_PAGE_VALUES}. View fewer cubes at once, or fewer --frames."
        )


def _card(cube: Shown, shrink: int, wavelengths: Wavelengths | None) -> dict[str, Any]:
    """What the page holds of one cube: the facts that people read, its script's header, and the codes."""
    series, name, path = cube.series, label(cube.source, "cube"), path_of(cube.source)
    listed = series.wavelengths or band_wavelengths(cube.source, series.shape[-1], wavelengths)
    bands, rising = np.argsort(listed).tolist(), sorted(listed)
    if shrink > 1:
        remedy = " Fewer --frames show more detail." if len(cube.frames) > 1 else ""
        logger.warning("%s is shown averaged %d×%d, to keep the page small.%s", name, shrink, shrink, remedy)
    layers = {"value": pack(series, cube.frames, bands, shrink, name)}
    if cube.sigma:
        layers["sigma"] = pack(cube.sigma, cube.frames, bands, shrink, f"{name} has a σ that")
    codes = {kind: layer.pop("codes") for kind, layer in layers.items()}
    header = {
        "name": cube.name,
        "height": cube.size[0] // shrink,
        "width": cube.size[1] // shrink,
        "shrink": shrink,
        "frames": list(cube.frames) if series.frames > 1 else None,
        "wavelengths": rising,
        "assumed": series.wavelengths is None and wavelengths is None,
        "visible": is_visible(rising),
        "weights": rgb_weights(rising).tolist(),
        "tints": band_tints(rising).tolist(),
        "layers": layers,
    }
    return {
        "file": path.name if path else "",
        "shape": times(series.shape),
        "provenance": read_provenance(path) if path else {},
        "header": header,
        "codes": codes,
    }
