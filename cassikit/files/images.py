"""Image files, and folders with one image for each band."""

import re
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cassikit.errors import CassiError
from cassikit.files.pixels import grey, upright
from cassikit.files.stored import FIRST, Stored, check_claimed_size, full_range, reading, times
from cassikit.files.tiff import read_tiff

TIFF_SUFFIXES = (".tif", ".tiff")
IMAGE_SUFFIXES = (".png", ".bmp", ".pgm", ".jpg", ".jpeg", *TIFF_SUFFIXES)
_LAST_NUMBER = re.compile(r"(.*?)(\d+(?:\.\d+)?)(\D*)")


def read_image(path: Path, colour: bool = False) -> Stored:
    """With `colour`, a picture keeps its red, green and blue channels."""
    if path.suffix.lower() in TIFF_SUFFIXES:
        return read_tiff(path, colour)
    from PIL import ExifTags, Image

    white = None
    with Image.open(path) as image:
        check_claimed_size(image.size, path)
        # A PNG's own `getexif` would decode the whole image first.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
        if image.format == "PNG":  # Pillow would cut 16-bit RGB down to 8 bits.
            from imagecodecs import png_decode

            values = png_decode(path.read_bytes())
        elif image.format == "PPM" and image.mode in ("L", "I"):
            # Pillow stretches a PGM's counts from its maxval to 8 or 16 bits, which rounding undoes exactly.
            codec, _, _, arguments = image.tile[0]
            stretched = 255 if image.mode == "L" else 65535
            white = arguments[-1] if codec != "raw" and isinstance(arguments, tuple) else stretched
            values = np.rint(np.asarray(image) * (white / stretched)).astype(np.uint16)
        else:
            values = np.asarray(image.convert("RGB") if image.mode in ("P", "CMYK") else image)
    if values.ndim == 3:
        values = values[..., :3] if colour and values.shape[2] >= 3 else grey(values, path)
    return Stored(upright(values, orientation, path), white=white)


def read_palette_indices(path: Path) -> NDArray[np.uint8] | None:
    """The numbers behind the colours of a PNG with a palette, which is how many tools save labels."""
    if path.suffix.lower() != ".png" or not path.is_file():
        return None
    from PIL import Image

    with reading(path), Image.open(path) as image:
        check_claimed_size(image.size, path)
        return np.asarray(image) if image.mode == "P" else None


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
            stored = read_image(files[number])
        image = stored.values
        if cube is None:
            check_claimed_size((len(files), *image.shape), folder)
            cube = np.empty((len(files), *image.shape[:2]), np.float32)
        if image.shape != cube.shape[1:]:
            raise CassiError(
                f"{files[number]} is {times(image.shape)}, but a band here is {times(cube.shape[1:])}. "
                "Give every band as one grey image of the same size."
            )
        white = stored.white or full_range(image)
        np.divide(image, np.float32(white), out=cube[band])
    assert cube is not None
    return Stored(cube, tuple(numbers) if in_nm else None, FIRST, labelled=True, divisor=white)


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
