"""The four ways that longer wavelengths can move on a sensor."""

from torch import Tensor

#: One pixel along each direction, down and right.
DIRECTIONS = {"right": (0, 1), "left": (0, -1), "down": (1, 0), "up": (-1, 0)}


def turn(image: Tensor, direction: str) -> Tensor:
    """Flip or transpose an image so that this direction points right."""
    image = image.mT if direction in ("down", "up") else image
    return image.flip(-1) if direction in ("left", "up") else image


def turn_back(image: Tensor, direction: str) -> Tensor:
    image = image.flip(-1) if direction in ("left", "up") else image
    return image.mT if direction in ("down", "up") else image


def turn_shape(shape: tuple[int, int], direction: str) -> tuple[int, int]:
    """An image's shape after `turn`, or before it."""
    return (shape[1], shape[0]) if direction in ("down", "up") else (shape[0], shape[1])
