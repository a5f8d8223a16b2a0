"""Generated scenes: textured, shaded objects with measured reflectances, piled on a backdrop.

Sizes follow a power law, as in the dead-leaves model of natural images. Each object reflects a blend of
two materials, plus a highlight in the lamp's own spectrum, and casts a soft shadow on what lies under it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cassikit.data.spectra import GRID, Wavelengths, reflectances, resampling_matrix
from cassikit.limits import check_cube_size

Image = NDArray[np.floating]
NOISE_SIDE = 256
#: The range of an object's longer radius, in pixels.
SMALLEST, LARGEST = 5.0, 110.0


def generate_scene(height: int, width: int, wavelengths: Wavelengths, seed: int = 0) -> NDArray[np.float32]:
    """Paint a scene of objects with measured reflectances. Beyond 380–780 nm, their spectra are flat.

    Args:
        height: the number of rows.
        width: the number of columns.
        wavelengths: one per band, in nm.
        seed: picks the scene, which is the same at whatever wavelengths it is sampled.

    Returns:
        A `(B, H, W)` cube from 0 to 1.
    """
    check_cube_size(height, width, len(wavelengths), "The scene")
    rng = np.random.default_rng(seed)
    painter = _Painter(height, width, wavelengths, rng)
    painter.backdrop()
    count = 3 + round(rng.uniform(14, 40) * (height + 40) * (width + 40) / 296**2)
    power = rng.uniform(0.1, 0.7)
    radii = rng.uniform(LARGEST**-power, SMALLEST**-power, count) ** (-1 / power)
    # Large objects tend to lie behind small ones.
    for radius in radii[np.argsort(-radii * rng.lognormal(0, 0.5, count))].tolist():
        kind = painter.kind(radius)
        row, column = rng.uniform(0, height), rng.uniform(0, width)
        painter.paint(kind, row, column)
        if radius < 14 and rng.random() < 0.2:  # A heap of beads, sweets or threads.
            for down, across in rng.normal(0, 2.2 * radius, (rng.integers(3, 9), 2)).tolist():
                other = painter.materials() if rng.random() < 0.6 else kind.materials
                painter.paint(kind._replace(materials=other), row + down, column + across)
    return np.clip(painter.cube, 0, 1, out=painter.cube)


def _grid(cube: Image) -> tuple[Image, Image]:
    rows, columns = (np.arange(side, dtype=np.float32) for side in cube.shape[1:])
    return rows[:, None], columns[None]


class _Kind(NamedTuple):
    """An object, wherever it is put."""

    radius: float
    minor_radius: float
    outline: str
    dome: float  # 0 is flat, and 1 is as round as a ball.
    gloss: float
    pattern: str
    materials: Image  # (B, 3): two reflectances and white, under the lamp.


class _Painter:
    def __init__(self, height: int, width: int, wavelengths: Wavelengths, rng: np.random.Generator) -> None:
        self.rng = rng
        self.cube = np.empty((len(wavelengths), height, width), np.float32)
        kelvin = rng.uniform(3800, 8000)
        lamp = GRID**-5 / np.expm1(1.4388e7 / (GRID * kelvin))  # Planck's law.
        lamp = (lamp / lamp[GRID <= 700].max()) ** rng.uniform(0, 1) * rng.uniform(0.65, 1.1)
        self.lit = resampling_matrix(GRID, wavelengths) * lamp.astype(np.float32)
        light = np.array([rng.uniform(-0.8, 0.1), rng.uniform(-0.8, 0.8), 1])
        self.light = (light / np.linalg.norm(light)).tolist()
        self.ambient = rng.uniform(0.05, 0.35)
        self.softness = rng.uniform(1.0, 1.8)
        frequency = np.hypot(np.fft.fftfreq(NOISE_SIDE)[:, None], np.fft.rfftfreq(NOISE_SIDE))
        white = np.fft.rfft2(rng.standard_normal((NOISE_SIDE, NOISE_SIDE), np.float32))
        white[0, 0] = 0
        filters = {
            "cloud": (frequency + 0.008) ** -2.4,
            "grain": (frequency + 0.01) ** -rng.uniform(0.8, 1.6) * np.exp(-8 * frequency**2),
            "blobs": np.exp(-((frequency / rng.uniform(0.05, 0.16)) ** 2)),
        }
        fields = {name: np.fft.irfft2(white * gain.astype(np.float32)) for name, gain in filters.items()}
        self.fields = {name: field / field.std() for name, field in fields.items()}

    def materials(self) -> Image:
        library = reflectances()
        spectra = library[self.rng.integers(len(library), size=2)]
        # A thicker or thinner coat of the same pigment raises its reflectance to a power.
        peaks = spectra.max(1, keepdims=True)
        spectra = peaks**0.7 * (spectra / peaks) ** self.rng.uniform(0.8, 1.7, (2, 1))
        if self.rng.random() < 0.3:  # Ink, or a darker shade of the first.
            spectra[1] = spectra[0] * self.rng.uniform(0.05, 0.6)
        return self.lit @ np.vstack([spectra, np.ones(len(GRID))]).T.astype(np.float32)

    def kind(self, radius: float) -> _Kind:
        rng = self.rng
        outline = str(rng.choice(["round", "lobed", "box", "strand"], p=[0.35, 0.25, 0.27, 0.13]))
        minor_radius = radius * (1 if rng.random() < 0.3 else rng.uniform(0.4, 1))
        if outline == "strand":
            radius, minor_radius = min(2.5 * radius, LARGEST), rng.uniform(0.8, 1.5 + radius / 8)
        dome = rng.uniform(0.6, 1) if rng.random() < (0.3 if outline == "box" else 0.85) else 0.0
        gloss = rng.uniform(0.1, 0.7) if dome and rng.random() < 0.5 else 0.0
        return _Kind(radius, minor_radius, outline, dome, gloss, self._pattern(), self.materials())

    def backdrop(self) -> None:
        """A dark cloth, or a lit wall."""
        rng = self.rng
        rows, columns = _grid(self.cube)
        dark = rng.random() < 0.5
        blend, texture = self._surface("cloud" if dark else self._pattern(), *self._rotated(rows, columns))
        falloff = np.cos(rows / 150 + rng.uniform(0, 7)) * np.cos(columns / 150 + rng.uniform(0, 7))
        shade = (rng.uniform(0.02, 0.15) if dark else rng.uniform(0.2, 0.7)) * (1 + 0.5 * falloff) * texture
        weights = np.stack([shade * (1 - blend), shade * blend]).reshape(2, -1)
        np.matmul(self.materials()[:, :2], weights, out=self.cube.reshape(len(self.cube), -1))

    def paint(self, kind: _Kind, row: float, column: float) -> None:
        rng = self.rng
        angle = rng.uniform(0, 2 * np.pi)
        cos, sin = float(np.cos(angle)), float(np.sin(angle))
        penumbra = 2 + 0.15 * kind.minor_radius
        bend = rng.uniform(-0.3, 0.3) * kind.radius if kind.outline == "strand" else 0.0
        reach = np.abs([[sin, cos], [cos, sin]]) * [kind.radius, kind.minor_radius + abs(bend)]
        extents = np.hypot(*reach.T) if kind.outline in ("round", "lobed") else reach.sum(1)
        window = [
            slice(max(0, int(centre - extent)), max(0, min(side, int(centre + extent) + 2)))
            for centre, extent, side in zip(
                (row, column), extents + 2 * penumbra, self.cube.shape[1:], strict=True
            )
        ]
        patch = self.cube[:, window[0], window[1]]
        if min(patch.shape[1:]) < 2:
            return
        rows, columns = _grid(patch)
        rows, columns = rows + (window[0].start - row), columns + (window[1].start - column)
        along, across = cos * columns + sin * rows, cos * rows - sin * columns
        across = across - bend * (along / kind.radius) ** 2

        level = self._level(kind, along / kind.radius, across / kind.minor_radius)
        slope_down, slope_across = np.gradient(level)
        slope = np.sqrt(slope_down**2 + slope_across**2) + 1e-4
        inside = (1 - level) / slope  # The distance to the outline, in pixels.
        cover = np.clip(0.5 + inside / (self.softness * (3 if rng.random() < 0.1 else 1)), 0, 1)
        tilt = kind.dome * np.minimum(level, 1)
        facing = (slope_down * self.light[0] + slope_across * self.light[1]) / slope
        upward = np.sqrt(1 - tilt**2)
        diffuse = np.maximum(tilt * facing + upward * self.light[2], 0)
        halfway = (tilt * facing + upward * (self.light[2] + 1)) / (2 + 2 * self.light[2]) ** 0.5
        highlight = kind.gloss * np.exp(np.maximum(rng.uniform(15, 200) * (halfway - 1), -30))
        beyond = np.maximum((level - 1) * kind.minor_radius / penumbra, 0)
        shadow = np.clip(1 - beyond / 1.5, 0, 1) ** 2 * (0.4 - 0.45 * facing)

        blend, texture = self._surface(kind.pattern, along, across * (1 + 0.3 * tilt**2))
        shade = cover * texture * (self.ambient + (1 - self.ambient) * diffuse) * rng.uniform(0.6, 1.1)
        weights = np.stack([shade * (1 - blend), shade * blend, cover * texture * highlight])
        patch *= (1 - cover) * (1 - shadow)
        patch += (kind.materials @ weights.reshape(3, -1)).reshape(patch.shape)

    def _level(self, kind: _Kind, u: Image, v: Image) -> Image:
        """0 at the object's centre, and 1 on its outline."""
        if kind.outline in ("box", "strand"):
            return np.maximum(np.abs(u), np.abs(v))
        level = np.sqrt(u * u + v * v)
        if kind.outline == "lobed":
            bearing = np.arctan2(v, u)
            for lobes in (int(self.rng.integers(2, 4)), int(self.rng.integers(4, 12))):
                depth = self.rng.uniform(0, 0.6) / lobes**0.7
                level *= 1 + depth * (1 + np.cos(lobes * bearing + self.rng.uniform(0, 7))) / 2
        return level

    def _pattern(self) -> str:
        patterns = ["plain", "cloud", "marble", "spots", "print", "stripes", "weave", "tiles"]
        return str(self.rng.choice(patterns, p=[0.25, 0.25, 0.1, 0.08, 0.08, 0.09, 0.09, 0.06]))

    def _surface(self, pattern: str, u: Image, v: Image) -> tuple[Image, Image]:
        """The share of the second material, and the fine variation in brightness."""
        rng = self.rng
        cloud, grain = self._noise("cloud", u.shape), self._noise("grain", u.shape)
        texture = np.exp(rng.uniform(0, 0.15) * cloud + rng.uniform(0, 0.6) ** 2 * grain)
        pitch = float(np.exp(rng.uniform(np.log(3.5), np.log(30))))
        warp = rng.uniform(0, 1.5) * cloud
        waves = [np.sin((axis + warp) * (2 * np.pi / pitch)) for axis in (u, v)]
        if pattern == "plain":
            signed, texture = np.full_like(u, -1), texture**0.3
        elif pattern == "cloud":
            signed = 0.3 * cloud - 0.2
        elif pattern == "marble":
            signed = (cloud + 0.3 * grain) * rng.uniform(0.5, 4)
        elif pattern == "spots":
            signed = (self._noise("blobs", u.shape) - rng.uniform(0.3, 1.3)) * 3
        elif pattern == "print":
            strokes = 1.3 - 4 * np.abs(self._noise("blobs", u.shape))
            signed = np.minimum(strokes, 2 * np.sin(v * (0.25 + 1 / pitch)) + 1)
        elif pattern == "stripes":
            signed = (waves[0] + rng.uniform(-0.7, 0.7)) * pitch / 8
        elif pattern == "weave":
            signed = 0.3 * cloud - 0.3
            texture *= 1 + rng.uniform(0.1, 0.4) * (waves[0] + rng.uniform(0, 1) * waves[1])
        else:
            signed = waves[0] * waves[1] * pitch / 5
        return np.clip(0.5 + signed, 0, 1), texture

    def _noise(self, name: str, shape: tuple[int, ...]) -> Image:
        """A window, at a random place, on a field that repeats."""
        rows, columns = (np.arange(side) + self.rng.integers(NOISE_SIDE) for side in shape)
        return self.fields[name].take(rows, 0, mode="wrap").take(columns, 1, mode="wrap")

    def _rotated(self, rows: Image, columns: Image) -> tuple[Image, Image]:
        angle = self.rng.uniform(0, np.pi)
        cos, sin = float(np.cos(angle)), float(np.sin(angle))
        return cos * columns + sin * rows, cos * rows - sin * columns
