"""`spectrum`: the mean and spread of regions of a cube."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cassikit.camera.geometry import Wavelengths
from cassikit.errors import CassiError
from cassikit.files.arrays import Series, read_sigma
from cassikit.files.atomic import atomic
from cassikit.files.images import read_palette_indices
from cassikit.files.outputs import Output, check_suffix, claim
from cassikit.files.sources import PathLike, Source, label, load, path_of, read_provenance, sigma_of
from cassikit.files.stored import times
from cassikit.pictures.labels import band_wavelengths, value_title
from cassikit.pictures.tables import write_csv

logger = logging.getLogger(__name__)

MAX_LABELS = 10_000
#: The most spectra that a plot has distinct line styles for.
MAX_CURVES = 40
_SPAN = re.compile(r"\s*(?:(\d{1,9})|(\d{0,9})\s*:\s*(\d{0,9}))\s*")

#: The rows and columns of a region's pixels, as two slices or two arrays.
Index = tuple[Any, ...]


@dataclass(frozen=True)
class Spectrum:
    """A region's statistics in each band. Each array is `(B,)`, or `(T, B)` for a time series.

    Attributes:
        wavelengths: the bands' centres, in nm.
        mean: the mean over the region's pixels.
        std: the standard deviation over those pixels, which is 0 for a single one.
        sigma: the mean of the reconstruction's σ over them, or `None` if the cube has no σ.
        pixels: how many pixels the region has.
    """

    wavelengths: tuple[float, ...]
    mean: NDArray[np.float64]
    std: NDArray[np.float64]
    sigma: NDArray[np.float64] | None
    pixels: int


def spectrum(
    cube: Source,
    region: str | Sequence[str] | None = None,
    *,
    labels: Source | None = None,
    wavelengths: Wavelengths | None = None,
    out: PathLike | None = None,
    plot: PathLike | None = None,
) -> dict[str, Spectrum]:
    """Measure the spectra of regions of a cube. With no region and no labels, measure the whole picture.

    If `NAME.sigma.EXT` lies beside the cube's file, its σ is measured too.

    Args:
        cube: a file or array, `(H, W, B)`, or `(T, H, W, B)` for a time series.
        region: rows and columns, or a list of such. They count from 0 and leave out the end, so
            `"10:20,30:40"` is `cube[10:20, 30:40]` and `"12,30"` is one pixel. `"leaf=10:20,30:40"` names it.
        labels: an `(H, W)` file or array of whole numbers, or a boolean mask. Each number but 0 is a region.
        wavelengths: in place of the file's own: a list in nm, a file, or `"FIRST:LAST"`.
        out: a `.csv` file, which gets one line for each region, frame and band.
        plot: a `.png`, `.pdf` or `.svg` file, which gets a plot of the spectra.

    Returns:
        Each region's spectrum, by name. A label's name is its number, as text.

    Raises:
        CassiError: if a file cannot be read or written, or a region does not fit the cube.

    Examples:
        >>> cube = np.arange(24).reshape(3, 4, 2)
        >>> spectrum(cube, "corner=0:2,0:2", wavelengths=[500, 600])["corner"].mean
        array([5., 6.])
    """
    if out is not None:
        check_suffix(out, ".csv")
    if plot is not None:
        check_suffix(plot, ".png", ".pdf", ".svg")
    outputs = [Output(Path(file), named=True) for file in (out, plot) if file is not None]
    with claim(outputs, [cube, sigma_of(cube), labels, wavelengths]):
        series = Series(cube)
        regions = _regions([region] if isinstance(region, str) else region or [], labels, series.shape[-3:-1])
        if plot is not None and (curves := len(regions) * series.frames) > MAX_CURVES:
            raise CassiError(
                f"--plot would draw {curves} spectra, past the limit of {MAX_CURVES}. Choose fewer regions, "
                "or leave out --plot and explore the cube with `cassikit view`."
            )
        listed = series.wavelengths
        if listed is None or wavelengths is not None:
            listed = band_wavelengths(cube, series.shape[-1], wavelengths)
        spectra = _measure(series, read_sigma(cube, series.shape), regions, listed)
        if out is not None:
            write_csv(Path(out), records(spectra))
        if plot is not None:
            _write_plot(Path(plot), spectra, cube)
    return spectra


def records(spectra: Mapping[str, Spectrum]) -> Iterator[dict[str, object]]:
    """The lines of the CSV table, with the 7 digits that float32 holds."""
    for name, found in spectra.items():
        columns = {"mean": found.mean, "std": found.std, "sigma": found.sigma}
        for index in np.ndindex(found.mean.shape):
            record: dict[str, object] = {"region": name}
            if len(index) == 2:
                record["frame"] = index[0]
            record["wavelength_nm"] = round(found.wavelengths[index[-1]], 4)
            record |= {key: float(f"{row[index]:.7g}") for key, row in columns.items() if row is not None}
            yield record | {"pixels": found.pixels}


def _regions(boxes: Sequence[str], labels: Source | None, size: tuple[int, ...]) -> dict[str, Index]:
    named = [_box(box, size) for box in boxes]
    if labels is not None:
        named += _labelled(labels, size)
    regions: dict[str, Index] = {}
    for name, index in named:
        if name in regions:
            raise CassiError(f"Two regions are named {name!r}. Give each a name of its own, as NAME=REGION.")
        regions[name] = index
    return regions or {"all": np.s_[:, :]}


def _box(text: str, size: tuple[int, ...]) -> tuple[str, Index]:
    name, _, box = str(text).rpartition("=")
    spans = [_SPAN.fullmatch(span) for span in box.split(",")]
    if len(spans) != 2 or not all(spans):
        raise CassiError(
            f"--region {text} is not a region. Give rows and then columns, as in 10:20,30:40, or 12,30 for "
            "one pixel."
        )
    slices = []
    for span, side, axis in zip(filter(None, spans), size, ("rows", "columns"), strict=True):
        single, start, stop = span.groups()
        start, stop = (int(single), int(single) + 1) if single else (int(start or 0), int(stop or side))
        if max(start + 1, stop) > side:
            raise CassiError(f"--region {text} runs past the cube's {side} {axis}. Stay within 0:{side}.")
        if start >= stop:
            raise CassiError(f"--region {text} has no {axis}, since the end is left out. Give a later end.")
        slices.append(slice(start, stop))
    return name.strip() or box.strip(), tuple(slices)


def _labelled(source: Source, size: tuple[int, ...]) -> list[tuple[str, Index]]:
    from scipy.ndimage import value_indices

    name, path = label(source, "label image"), path_of(source)
    image = read_palette_indices(path) if path else None
    if image is None:
        image = load(source, "label image", (2,)).values
    if image.shape != size:
        raise CassiError(f"{name} is {times(image.shape)}, but the cube is {times(size)}. Give it that size.")
    if not np.isfinite(image).all() or (image != image.astype(np.int64)).any():
        raise CassiError(f"{name} holds more than whole numbers. Give each region a number, and the rest 0.")
    numbers, places = np.unique(image.astype(np.int64), return_inverse=True)
    count = np.count_nonzero(numbers)
    if not 1 <= count <= MAX_LABELS:
        raise CassiError(f"{name} has {count} regions. Give 1 to {MAX_LABELS}, numbered other than 0.")
    indices = value_indices(places.reshape(size))
    return [(str(number), indices[place]) for place, number in enumerate(numbers) if number]


def _measure(
    series: Series, sigma: Series | None, regions: Mapping[str, Index], wavelengths: tuple[float, ...]
) -> dict[str, Spectrum]:
    bands, pixels = series.shape[-1], {}
    means, stds, sigmas = np.empty((3, len(regions), series.frames, bands))
    for frame in range(series.frames):
        values, errors = series.frame(frame), sigma.frame(frame) if sigma else None
        for place, (name, index) in enumerate(regions.items()):
            region = values[index].reshape(-1, bands)
            pixels[name] = len(region)
            with np.errstate(invalid="ignore"):
                means[place, frame], stds[place, frame] = region.mean(0, float), region.std(0, float)
            if errors is not None:
                sigmas[place, frame] = errors[index].reshape(-1, bands).mean(0, float)
    if spoilt := [name for name, mean in zip(regions, means, strict=True) if not np.isfinite(mean).all()]:
        logger.warning("The region %r holds NaN or infinite values, and so does its spectrum.", spoilt[0])
    shape = (*series.shape[:-3], bands)
    return {
        name: Spectrum(
            wavelengths,
            means[place].reshape(shape),
            stds[place].reshape(shape),
            sigmas[place].reshape(shape) if sigma else None,
            pixels[name],
        )
        for place, name in enumerate(regions)
    }


def _write_plot(path: Path, spectra: Mapping[str, Spectrum], cube: Source) -> None:
    from cassikit.pictures.figures import render, spectrum_figure

    curves = {}
    for name, found in spectra.items():
        margin = found.std if found.sigma is None else found.sigma
        for frame in np.ndindex(found.mean.shape[:-1]):
            curves[f"{name}, frame {frame[0]}" if frame else name] = found.mean[frame], margin[frame]
    shading = "the spread of the pixels" if found.sigma is None else "the reconstruction's σ"
    title = value_title([read_provenance(file) if (file := path_of(cube)) else {}])
    figure = spectrum_figure(found.wavelengths, curves, title, f"Shaded: ± {shading}")
    with atomic(path) as scratch:
        scratch.write_bytes(render(figure, path.suffix.lower()[1:]))
