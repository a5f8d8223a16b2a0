"""Colour pictures as material for training scenes: photographs, and generated graphics."""

import string
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cassikit.data.folder import binned
from cassikit.errors import CassiError
from cassikit.files.stored import check_claimed_size, reading, sha256_of

SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")
#: A photograph is binned until its shorter side is under twice this.
SIDE = 512
#: Graphics are drawn this many times larger, and binned.
OVERSAMPLING = 2


@dataclass(frozen=True)
class Photo:
    """An sRGB photograph that is read only when it is loaded."""

    path: Path

    @cached_property
    def sha256(self) -> str:
        return sha256_of(self.path)

    def load(self) -> NDArray[np.float32]:
        """Linear red, green and blue, as `(3, H, W)` from 0 to 1."""
        from PIL import Image

        with reading(self.path), Image.open(self.path) as image:
            check_claimed_size(image.size, self.path)
            if image.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it.
                coded = np.repeat(np.asarray(image, np.float32)[None] / 65535, 3, 0)
            else:
                coded = np.asarray(image.convert("RGB"), np.float32).transpose(2, 0, 1) / 255
        return binned(np.power(coded, 2.2, out=coded), max(1, min(coded.shape[1:]) // SIDE))


def find_photos(folder: Path) -> list[Photo]:
    """The photographs in a folder and the folders within it."""
    paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES)
    photos = [Photo(path) for path in paths if not path.name.startswith(".")]
    if not photos:
        raise CassiError(f"{folder} is no folder of photographs ({', '.join(SUFFIXES)}). Check the path.")
    return photos


def generate_graphics(side: int, seed: int) -> NDArray[np.float32]:
    """Flat saturated shapes, lines, bars and text under uneven light, as linear `(3, side, side)`."""
    from PIL import Image, ImageDraw, ImageFilter, ImageFont

    rng, size = np.random.default_rng(seed), OVERSAMPLING * side

    def colour() -> tuple[int, ...]:
        values = rng.random(3) ** 3 if rng.random() < 0.6 else np.full(3, rng.choice([0.03, 0.3, 0.9]))
        return tuple(int(value) for value in 5 + 250 * values)

    image = Image.new("RGB", (size, size), colour())
    for extent in np.sort(16 * 16 ** rng.random(size**2 // 5000))[::-1].astype(int).tolist():
        layer = Image.new("L", (2 * extent, 2 * extent))
        draw, kind, thickness = ImageDraw.Draw(layer), rng.integers(6), int(rng.integers(2, 9))
        box = (0, 0, 2 * extent - 1, int(extent * rng.uniform(0.6, 2)))
        if kind == 0:
            draw.ellipse(box, 255)
        elif kind == 1:
            draw.rectangle(box, 255)
        elif kind == 2:
            draw.line((2 * extent * rng.random(8)).tolist(), 255, thickness)
        elif kind == 3:
            for left in range(0, extent, int(thickness * rng.uniform(2, 4)) + 2):
                draw.rectangle((left, 0, left + thickness - 1, extent), 255)
        else:
            letters = rng.choice(list(string.ascii_letters + string.digits + 8 * " "), (5, 30))
            font = ImageFont.load_default(int(12 * 5 ** rng.random()))
            draw.text((0, 0), "\n".join(map("".join, letters)), 255, font, stroke_width=int(rng.integers(2)))
        angle = rng.normal(0, 2) if rng.random() < 0.5 else rng.uniform(0, 360)
        layer = layer.rotate(angle, Image.Resampling.BILINEAR, expand=True)
        image.paste(colour(), tuple((rng.integers(size, size=2) - extent).tolist()), layer)
    sharp = np.asarray(image.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 1.2))), np.float32) / 255
    knots = Image.fromarray(rng.uniform(0.4, 1, (5, 5)).astype(np.float32))
    light = np.asarray(knots.resize((size, size), Image.Resampling.BICUBIC))
    return binned(sharp.transpose(2, 0, 1) * light, OVERSAMPLING)
