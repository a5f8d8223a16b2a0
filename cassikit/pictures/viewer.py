"""`view`: cubes as one self-contained HTML page."""

import io
import logging
import math
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cassikit.camera.geometry import Geometry
from cassikit.data.folder import CAVE_WAVELENGTHS, binned, is_like_cave
from cassikit.errors import CassiError
from cassikit.files.arrays import Cube, Floats, check_finite, read_cube
from cassikit.files.outputs import Output, check_suffix, claim
from cassikit.files.sources import PathLike, Source, label, path_of
from cassikit.files.stored import times
from cassikit.operators.wavelengths import default_wavelengths
from cassikit.pictures.colour import band_tints, to_srgb, white_level
from cassikit.pictures.pages import render_page
from cassikit.pictures.tables import write_text

logger = logging.getLogger(__name__)

#: Larger cubes are averaged down to this many values each, which a browser opens in about a second.
MAX_VALUES = 2**24
#: A value is stored as the square root of its share of the peak, in this many steps.
LEVELS = 1023
#: Cubes whose brightness differs by more than this are in different units.
SAME_UNITS = 4


def view(
    cubes: Source | Sequence[Source] | Mapping[str, Source],
    out: PathLike,
    wavelengths: PathLike | Sequence[float] | None = None,
) -> Path:
    """Write a page that shows cubes side by side: in sRGB, band by band, and the spectrum at any pixel.

    Args:
        cubes: a file or `(H, W, B)` array, a list of them, or a mapping from titles to them.
        out: the `.html` file.
        wavelengths: for the cubes that store none: a list in nm, a file, or `"FIRST:LAST"`.

    Returns:
        The path of the page.
    """
    sources = _titled(cubes)
    check_suffix(out, ".html", ".htm")
    with claim([Output(Path(out), named=True)], [wavelengths, *(source for _, source in sources)]):
        write_text(Path(out), _page(sources, wavelengths))
    return Path(out)


def _page(sources: list[tuple[str, Any]], wavelengths: PathLike | Sequence[float] | None) -> str:
    loaded = [_load(source, wavelengths) for _, source in sources]
    whites = [white_level(cube.values) for cube, _, _ in loaded]
    shared = max(whites) <= SAME_UNITS * min(whites)
    panels = [
        {"name": title, **_panel(*item, white=whites[0] if shared else white, divisor=1 if shared else white)}
        for (title, _), item, white in zip(sources, loaded, whites, strict=True)
    ]
    note = "" if shared else "These cubes differ in brightness, so each is shown on its own scale."
    title = ", ".join(title for title, _ in sources)
    return render_page("viewer.html", title=title, cubes=panels, note=note)


def _titled(cubes: Source | Sequence[Source] | Mapping[str, Source]) -> list[tuple[str, Any]]:
    if isinstance(cubes, Mapping):
        titled = list(cubes.items())
    else:
        sources: list[Any] = list(cubes) if isinstance(cubes, list | tuple) else [cubes]
        names = [Path(source).name if path_of(source) else f"Cube {n}" for n, source in enumerate(sources, 1)]
        titled = [
            (name if names.count(name) == 1 else str(source), source)
            for name, source in zip(names, sources, strict=True)
        ]
    if not titled:
        raise CassiError("There is no cube to view. Give at least one.")
    return titled


def _load(source: Source, wavelengths: PathLike | Sequence[float] | None) -> tuple[Cube, int, str]:
    """The cube at the size that is shown, how many times smaller that is, and a line that describes it."""
    values, listed = read_cube(source, counts=True)
    check_finite(values, label(source, "cube"))
    note, bands = times(values.shape), values.shape[2]
    if listed is None and wavelengths is not None:
        listed = Geometry(wavelengths=wavelengths).per_band(bands)
    elif listed is None:
        listed = CAVE_WAVELENGTHS if is_like_cave(path_of(source), bands) else default_wavelengths(bands)
        note += ", wavelengths assumed"
    shrink = min(math.ceil(math.sqrt(values.size / MAX_VALUES)), *values.shape[:2])
    if shrink > 1:
        note += f", averaged {shrink}×{shrink}"
        logger.warning(
            "%s is large, so the page shows it averaged %d×%d.", label(source, "cube"), shrink, shrink
        )
    order = np.argsort(listed)
    values = binned(values.transpose(2, 0, 1), shrink)[order].transpose(1, 2, 0)
    return Cube(values, tuple(sorted(listed))), shrink, note


def _panel(cube: Cube, shrink: int, note: str, white: float, divisor: float) -> dict[str, Any]:
    from PIL import Image

    values, wavelengths = cube.values, cube.wavelengths or ()
    png = io.BytesIO()
    Image.fromarray(to_srgb(values, wavelengths, white)).save(png, "png", compress_level=3)
    peak = float(max(values.max(), -values.min())) or 1.0
    header = {
        "height": values.shape[0],
        "width": values.shape[1],
        "wavelengths": wavelengths,
        "tints": band_tints(wavelengths).tolist(),
        "white": white,
        "divisor": divisor,
        "unit": peak / LEVELS**2,
        "shrink": shrink,
    }
    return {"note": note, "png": png.getvalue(), "header": header, "packed": _pack(values / peak)}


def _pack(shares: Floats) -> bytes:
    """Signed square roots as 16-bit integers, band after band, each as its difference from the last."""
    codes = np.rint(np.copysign(np.sqrt(np.abs(shares)), shares) * LEVELS).astype(np.int16)
    differences = np.diff(codes.transpose(2, 0, 1).ravel(), prepend=np.int16(0))
    return zlib.compress(differences.astype("<i2").tobytes(), 1)
