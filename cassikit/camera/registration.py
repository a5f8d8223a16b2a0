"""Finding where one image lies in another: by a shift, a scale and a rotation."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy  # Its modules load on first use, and most frames need none.
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]

# A fit looks at no more than about this many pixels.
_MOST_PIXELS = 40_000


class Placement(NamedTuple):
    """Where a template lies in an image.

    Attributes:
        row, column: the place of the template's centre.
        scale: the image's pixels to one of the template's.
        angle: degrees anticlockwise.
    """

    row: float
    column: float
    scale: float = 1.0
    angle: float = 0.0

    def points(self, shape: Shape, stride: int = 1) -> Array:
        """The rows and columns in the image of a template's pixels, `(2, H, W)`."""
        down, right = np.meshgrid(
            *(np.arange(0, side, stride) - (side - 1) / 2 for side in shape), indexing="ij"
        )
        return self.at(down, right)

    def at(self, down: Array, right: Array) -> Array:
        """The rows and columns in the image of points that lie so far from the template's centre."""
        moved = (down + 1j * right) * self.scale * np.exp(1j * math.radians(self.angle))
        return np.stack([self.row + moved.real, self.column + moved.imag])

    def covers(self, image_shape: Shape, shape: Shape, stride: int = 1) -> NDArray[np.bool_]:
        """Which of a template's pixels fall within the image."""
        points, last = self.points(shape, stride), np.subtract(image_shape, 1)[:, None, None]
        return np.all((points > -0.25) & (points < last + 0.25), axis=0)


class Match(NamedTuple):
    """A placement, and the correlation of the two images' detail there, from −1 to 1."""

    placement: Placement
    correlation: float


def centred(shape: Shape, scale: float = 1.0, angle: float = 0.0) -> Placement:
    """The placement at the centre of an image of this shape."""
    return Placement((shape[0] - 1) / 2, (shape[1] - 1) / 2, scale, angle)


def search(
    template: Array,
    image: Array,
    scales: Iterable[float] = (1.0,),
    angles: Sequence[float] = (0.0,),
    window: float = math.inf,
) -> Match:
    """The best placement to a whole pixel, by normalised cross-correlation at each scale and angle.

    Only the middle of the template is used, at most `window` of the image's pixels a side.
    """
    image = _detail(image, 1.0)
    padded = [scipy.fft.next_fast_len(side + side // 4, real=True) for side in image.shape]
    spectrum, energy = scipy.fft.rfft2(image, padded), np.square(image)
    local_energies: dict[Shape, Array] = {}
    best, highest = Match(centred(image.shape), -1.0), -math.inf
    for scale in scales:
        sides = np.minimum(np.multiply(template.shape, scale), np.minimum(image.shape, window))
        shape = tuple(2 * int((side - 1) // 2) + 1 for side in sides)
        if shape not in local_energies:
            local = scipy.ndimage.uniform_filter(energy, shape, mode="constant")
            local_energies[shape] = np.maximum(local, 0.2 * local.max() + 1e-30) * math.prod(shape)
        for angle in angles:
            points = centred(template.shape, 1 / scale, -angle).points(shape)
            part = _detail(scipy.ndimage.map_coordinates(template, points, order=1, mode="nearest"), 1.0)
            products = scipy.fft.irfft2(spectrum * scipy.fft.rfft2(part, padded).conj(), padded)
            products = np.roll(products, (shape[0] // 2, shape[1] // 2), (0, 1))
            scores = products[: image.shape[0], : image.shape[1]] / np.sqrt(local_energies[shape])
            row, column = np.unravel_index(scores.argmax(), scores.shape)
            correlation = float(scores[row, column] / (np.linalg.norm(part) + 1e-30))
            # A small part correlates better by chance.
            if (significance := correlation * math.sqrt(part.size)) > highest:
                highest = significance
                best = Match(Placement(float(row), float(column), scale, angle), correlation)
    return best


def refine(template: Array, image: Array, start: Placement, shift_only: bool = False) -> Match:
    """From a placement that is right to about a pixel to the best one, by least squares."""
    stride = math.ceil(math.sqrt(template.size / _MOST_PIXELS))
    # Both images keep the detail that the coarser of them can hold.
    width = max(start.scale, 1.0)
    spline = scipy.ndimage.spline_filter(_detail(image, width), mode="nearest")
    counted = start.covers(image.shape, template.shape, stride)
    target = _unit(_detail(template, width / start.scale)[::stride, ::stride][counted])
    # Each unknown moves the template's corner by about a pixel.
    radius = math.hypot(*template.shape) / 2
    units = np.array([1, 1, 1 / radius, math.degrees(1 / radius / start.scale)])

    def placed(change: Array) -> Placement:
        return Placement(*(np.array(start) + units * np.pad(change, (0, 4 - len(change)))).tolist())

    def residual(change: Array) -> Array:
        points = placed(change).points(template.shape, stride)[:, counted]
        return _unit(scipy.ndimage.map_coordinates(spline, points, mode="nearest", prefilter=False)) - target

    fit = scipy.optimize.least_squares(residual, np.zeros(2 if shift_only else 4), ftol=1e-5, max_nfev=30)
    return Match(placed(fit.x), 1 - float(fit.cost))


def _detail(image: Array, width: float) -> Array:
    """An image less its shading, which lighting changes, and its finest grain, which is mostly noise."""
    image = np.asarray(image, np.float64)
    fine, coarse = (scipy.ndimage.gaussian_filter(image, sigma * width, mode="nearest") for sigma in (0.8, 3))
    return fine - coarse


def _unit(values: Array) -> Array:
    return values / (np.linalg.norm(values) + 1e-30)
