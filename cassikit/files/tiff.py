"""TIFF files, with the tags of TIFF 6, GDAL and ImageJ that say what their values mean."""

import logging
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from cassikit.errors import CassiError
from cassikit.files.pixels import grey, upright, without_alpha
from cassikit.files.stored import FIRST, LAST, Stored, check_claimed_size, is_series, times
from cassikit.files.units import physical
from cassikit.files.wavelengths import from_band_names, stated_wavelengths

logger = logging.getLogger(__name__)

_READABLE = ("MINISBLACK", "MINISWHITE", "RGB", "PALETTE", "MASK", "LINEAR_RAW")
_ALPHAS = (1, 2)


def read_tiff(path: Path, colour: bool = False) -> Stored:
    """With `colour`, a picture keeps its channels."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        parts = _parts(file, path)
        series = parts[0]
        mapped = len(parts) == 1 and is_series(series.shape) and series.dataoffset is not None
        check_claimed_size(series.shape if len(parts) == 1 else (len(parts), *series.shape), path, mapped)
        values, axes = series.asarray(out="memmap" if mapped else None), series.axes
        if len(parts) > 1:
            values, axes = np.stack([part.asarray() for part in parts]), "I" + axes
        return _decoded(values, axes, file, series.keyframe, path, colour)


def tiff_pages(path: Path) -> tuple[int, Callable[[int], NDArray[Any]]] | None:
    """How many frames a stack has, and a function that reads one. `None` if it is no stack."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        if "wavelengths" in (file.shaped_metadata or [{}])[0]:  # It is a cube.
            return None
        parts = _parts(file, path, quiet=True)
        page = parts[0].keyframe
        each = parts[0].size // page.size
        if sum(side > 1 for side in (len(parts), *parts[0].shape[: -page.ndim])) != 1:
            return None
        check_claimed_size(page.shape, path)
        start = parts[0].dataoffset if len(parts) == 1 else None

    def read(number: int) -> NDArray[Any]:
        with file:  # It keeps the list of its pages.
            file.filehandle.open()
            if start is None:
                values = parts[number // each].asarray(key=number % each)
            else:  # ImageJ's largest stacks list only their first page.
                file.filehandle.seek(start + number * page.nbytes)
                values = file.filehandle.read_array(file.byteorder + page.dtype.char, page.size)
            return _decoded(values.reshape(page.shape), page.axes, file, page, path).values

    return each * len(parts), read


def _parts(file: Any, path: Path, quiet: bool = False) -> list[Any]:
    """The file's images of one size. Some programs write each band as a series of its own."""
    _check_whole(file)
    images = [part for part in file.series if not (part.keyframe.is_reduced or part.keyframe.is_mask)]
    first = (images or file.series)[0]
    if (others := {times(part.shape) for part in images if part.shape != first.shape}) and not quiet:
        logger.warning("%s: its images of %s are left out.", path, " and ".join(sorted(others)))
    return [part for part in images if part.shape == first.shape] or [first]


def _check_whole(file: Any) -> None:
    """tifffile reads what is left of a file that was cut short, which would pass for fewer bands."""
    last, handle = file.pages[-1], file.filehandle
    handle.seek(file.pages.next_page_offset)
    is_last = handle.read(file.tiff.offsetsize) == bytes(file.tiff.offsetsize)
    end = max(map(sum, zip(last.dataoffsets, last.databytecounts, strict=True)))
    stated = (file.imagej_metadata or {}).get("images", 1)
    if (
        not is_last
        or end > handle.size
        or sum(part.size // part.keyframe.size for part in file.series) < stated
    ):
        raise EOFError("it ends before its last image does")


def _decoded(
    values: NDArray[Any], axes: str, file: Any, page: Any, path: Path, colour: bool = False
) -> Stored:
    """The samples as the tags say to read them."""
    imagej, notes = file.imagej_metadata or {}, (file.shaped_metadata or [{}])[0]
    tags = {tag.name: tag.value for tag in page.tags if "Offsets" not in tag.name}
    gdal = _gdal_items(tags.get("GDAL_METADATA"))
    photometric = _photometric(page, path, is_imagej=bool(imagej))
    for curve in ("GrayResponseCurve", "TransferFunction"):
        if curve in tags:
            raise CassiError(f"{path} has a {curve} tag, so its values are not linear. Export raw values.")
    if imagej.get("cf", 0) != 0:
        raise CassiError(f"{path} has a curved ImageJ calibration. Convert it to 32-bit in ImageJ.")
    white = 2**page.bitspersample - 1 if values.dtype.kind == "u" and values.itemsize <= 2 else None

    if "S" in axes:
        values, axes = np.moveaxis(values, axes.index("S"), -1), axes.replace("S", "") + "S"
        extras = enumerate(page.extrasamples, page.samplesperpixel - len(page.extrasamples))
        values = without_alpha(values, [sample for sample, kind in extras if kind in _ALPHAS], path)
        # GDAL marks the first three of any number of bands as RGB.
        is_picture = photometric == "RGB" and values.shape[-1] == 3 and not _has_wavelengths(gdal)
        if (is_picture and not colour) or values.shape[-1] == 1:
            values, axes = grey(values, path), axes[:-1]
    if photometric == "PALETTE":
        values, white = grey((tags["ColorMap"].T >> 8).astype(np.uint8)[values], path), None
    elif photometric == "MINISWHITE":
        values = _inverted(values, page.bitspersample, path)
    values = upright(values, tags.get("Orientation", 1), path, axes.find("Y"), axes.find("X"))

    if is_series(values.shape) and "T" in axes:
        values = np.moveaxis(values, axes.index("T"), 0)
    band_axis = LAST if axes.endswith("S") else FIRST
    along = -1 if band_axis == LAST else -3
    bands = values.shape[along] if values.ndim >= 3 else 1

    def per_band(name: str, default: Any) -> list[Any]:
        return [gdal[name].get(band, gdal[name].get(None, default)) for band in range(bands)]

    gain = ("calibration", imagej["c1"]) if "c1" in imagej else ("SCALE", per_band("scale", 1))
    offset = ("calibration", imagej["c0"]) if "c0" in imagej else ("OFFSET", per_band("offset", 0))
    scaled = physical(values, path, gain, offset, ("GDAL_NODATA", tags.get("GDAL_NODATA")), along)

    if "wavelengths" in notes:
        wavelengths = stated_wavelengths(notes["wavelengths"], None, None, path)
    elif gdal["wavelength"]:
        whole = gdal["wavelength"].pop(None, "").strip("{} ").split(",")
        listed = per_band("wavelength", "") if gdal["wavelength"] else whole
        wavelengths = stated_wavelengths(listed, per_band("wavelength_units", None)[0], bands, path)
    elif gdal["central_wavelength_um"]:
        wavelengths = stated_wavelengths(per_band("central_wavelength_um", ""), "um", bands, path)
    else:
        wavelengths = from_band_names(imagej.get("Labels") or per_band("description", ""), bands)
    return Stored(
        scaled, wavelengths, band_axis, "Q" not in axes, white if scaled.dtype.kind == "u" else None
    )


def _photometric(page: Any, path: Path, is_imagej: bool) -> str:
    """How the decoded samples stand for light."""
    name = getattr(page.photometric, "name", str(page.photometric))
    # ImageJ keeps its display's lookup table in this tag, and measures the stored values.
    if "PhotometricInterpretation" not in page.tags or (is_imagej and name in ("PALETTE", "MINISWHITE")):
        return "MINISBLACK"
    if name == "YCBCR" and "JPEG" in page.compression.name:
        return "RGB"
    if name not in _READABLE:
        raise CassiError(
            f"{path} is a colour picture: its PhotometricInterpretation is {name}. Export the monochrome "
            "sensor's raw values as a grey image."
        )
    return name


def _inverted(values: NDArray[Any], bits: int, path: Path) -> NDArray[Any]:
    if values.dtype.kind not in "bu":
        raise CassiError(
            f"{path} has the PhotometricInterpretation WhiteIsZero, but {values.dtype} values have no black "
            "to count from. Save it as BlackIsZero."
        )
    logger.warning(
        "%s is marked WhiteIsZero, so it is inverted to make white the most light. tifffile marks boolean "
        "arrays so by default: save those as uint8.",
        path,
    )
    return ~values if values.dtype == bool else 2**bits - 1 - values


def _gdal_items(xml: str | None) -> dict[str, dict[int | None, str]]:
    """GDAL's metadata by name and band. What holds for the whole file is under `None`."""
    items: dict[str, dict[int | None, str]] = defaultdict(dict)
    for item in ElementTree.fromstring(xml or "<GDALMetadata/>"):
        name, band = item.get("role") or item.get("name", "").lower(), item.get("sample")
        # Without its role, an item named "scale" is only somebody's note.
        if item.get("role") or name not in ("scale", "offset"):
            items[name][None if band is None else int(band)] = item.text or ""
    return items


def _has_wavelengths(gdal: dict[str, dict[int | None, str]]) -> bool:
    return bool(gdal["wavelength"] or gdal["central_wavelength_um"])
