"""Image files, and folders with one image for each band."""

import re
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cassikit.errors import CassiError
from cassikit.files.stored import FIRST, LAST, Stored, check_claimed_size, full_range, reading, times

TIFF_SUFFIXES = (".tif", ".tiff")
IMAGE_SUFFIXES = (".png", ".bmp", ".pgm", ".jpg", ".jpeg", *TIFF_SUFFIXES)
_LAST_NUMBER = re.compile(r"(.*?)(\d+(?:\.\d+)?)(\D*)")


def read_image(path: Path) -> Stored:
    if path.suffix.lower() in TIFF_SUFFIXES:
        return _read_tiff(path)
    from PIL import Image

    with Image.open(path) as image:
        check_claimed_size(image.size, path)
        if image.format == "PNG":  # Pillow would cut 16-bit RGB down to 8 bits.
            from imagecodecs import png_decode

            values = png_decode(path.read_bytes())
        else:
            values = np.asarray(image.convert("RGB") if image.mode in ("P", "CMYK") else image)
    return Stored(grey(values, path) if values.ndim == 3 else values)


def read_band_folder(folder: Path) -> Stored:
    """The numbered images of a folder, in the order of their numbers, each divided by its full range."""
    files = band_files(folder)
    if not files:
        raise CassiError(
            f"{folder} holds no numbered band images, such as band_1.png, band_2.png. "
            "Give the folder that holds them, or a cube's file."
        )
    numbers = sorted(files)
    # Numbers such as 450, 460 are wavelengths. Small ones count the bands, and may not skip any.
    in_nm = numbers[0] >= 200 and numbers[-1] - numbers[0] >= len(numbers)
    for before, after in pairwise(numbers):
        if not in_nm and after - before > 1:
            raise CassiError(
                f"{folder} lacks the band between {files[before].name} and {files[after].name}. "
                "Restore it, or number the files without a gap."
            )
    cube = None
    for band, number in enumerate(numbers):
        with reading(files[number]):
            image = read_image(files[number]).values
        if cube is None:
            check_claimed_size((len(files), *image.shape), folder)
            cube = np.empty((len(files), *image.shape[:2]), np.float32)
        if image.shape != cube.shape[1:]:
            raise CassiError(
                f"{files[number]} is {times(image.shape)}, but a band here is {times(cube.shape[1:])}. "
                "Give every band as one grey image of the same size."
            )
        np.divide(image, np.float32(full_range(image)), out=cube[band])
    assert cube is not None
    return Stored(cube, tuple(numbers) if in_nm else None, FIRST, labelled=True)


def band_files(folder: Path) -> dict[float, Path]:
    """The longest series of images whose names differ in their last number alone, by that number."""
    series: dict[tuple[str, ...], list[tuple[float, Path]]] = defaultdict(list)
    for file in sorted(folder.iterdir()):
        match = _LAST_NUMBER.fullmatch(file.stem.lower())
        if match and file.suffix.lower() in IMAGE_SUFFIXES and not file.name.startswith("."):
            series[match[1], match[3], file.suffix.lower()].append((float(match[2]), file))
    longest, *others = sorted(series.values(), key=len, reverse=True) or [[]]
    if len(longest) < 2:
        return {}
    if others and len(others[0]) == len(longest):
        raise CassiError(
            f"{folder} holds two series of band images, starting at {longest[0][1].name} and "
            f"{others[0][0][1].name}. Keep each in a folder of its own."
        )
    if len(dict(longest)) < len(longest):
        raise CassiError(f"{folder} holds two images with the same band number. Remove one of them.")
    return dict(longest)


def _read_tiff(path: Path) -> Stored:
    import tifffile

    with tifffile.TiffFile(path) as file:
        series = file.series[0]
        # Some programs write each band as a series of its own.
        parts = [part for part in file.series if part.shape == series.shape]
        check_claimed_size((len(parts), *series.shape), path)
        values, axes = series.asarray(), series.axes
        if len(parts) > 1:
            values, axes = np.stack([part.asarray() for part in parts]), "I" + axes
        notes = (file.shaped_metadata or [{}])[0]
        page = series.keyframe
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE and not file.is_imagej:
            values, axes = (np.asarray(page.colormap).T >> 8).astype(np.uint8)[values], axes + "S"
        if "S" in axes and (page.photometric != tifffile.PHOTOMETRIC.MINISBLACK or page.samplesperpixel == 2):
            values, axes = grey(np.moveaxis(values, axes.index("S"), -1), path), axes.replace("S", "")
    stored = Stored(values, band_axis=LAST if axes.endswith("S") else FIRST, labelled="Q" not in axes)
    return replace(stored, wavelengths=tuple(notes["wavelengths"])) if "wavelengths" in notes else stored


def grey(values: NDArray[Any], name: Path | str) -> NDArray[Any]:
    """The one channel of a grey image that was saved with colour or alpha channels."""
    colours = values[..., : 3 if values.shape[-1] >= 3 else 1]
    if not np.array_equal(colours, np.broadcast_to(colours[..., :1], colours.shape), equal_nan=True):
        raise CassiError(
            f"{name} is a colour picture. A CASSI frame, a mask and a band are each one grey image: "
            "export the monochrome sensor's raw values."
        )
    return values[..., 0]
