"""The cameras of several shots of one scene."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cassikit.camera.model import SINGLE_DISPERSER, Camera
from cassikit.errors import CassiError
from cassikit.files.stored import times
from cassikit.operators.directions import DIRECTIONS


def on_one_grid(cameras: Sequence[Camera]) -> list[Camera]:
    """The cameras, with their masks widened to cover the same part of the sensor."""
    for number, camera in enumerate(cameras[1:], 2):
        if fault := _difference(camera, cameras[0]):
            raise CassiError(f"The camera of shot {number} does not go with the first: {fault}")
    if len(cameras) == 1 or any(camera.sensor.origin is None for camera in cameras):
        return list(cameras)
    starts = np.array([_corner(camera) for camera in cameras])
    ends = starts + [camera.mask.shape[-2:] for camera in cameras]
    if (2 * (ends.min(0) - starts.max(0)) < ends.max(0) - starts.min(0)).any():
        raise CassiError(
            "The shots' masks lie on different parts of the sensor. Give `cassikit mask` one --roi."
        )
    margin = min(camera.margin for camera in cameras)
    widened = []
    for camera, before, after in zip(cameras, starts - starts.min(0), ends.max(0) - ends, strict=True):
        mask = np.pad(camera.mask, [(0, 0)] * (camera.mask.ndim - 2) + list(zip(before, after, strict=True)))
        top, left = (np.array(camera.sensor.origin) - before).tolist()
        widened.append(
            replace(camera, mask=mask, margin=margin, sensor=replace(camera.sensor, origin=(top, left)))
        )
    return widened


def _difference(camera: Camera, first: Camera) -> str | None:
    if camera.kind != SINGLE_DISPERSER or first.kind != SINGLE_DISPERSER:
        return "each shot needs a single disperser."
    if camera.direction != first.direction:
        return f"it disperses {camera.direction}, not {first.direction}."
    if camera.reflectance != first.reflectance:
        return "only one of them has a white. Calibrate each with its own --white."
    spacing = np.ptp(first.wavelengths) / max(first.bands - 1, 1)
    if camera.bands != first.bands or not np.allclose(camera.wavelengths, first.wavelengths, 0, spacing / 3):
        return "their bands differ. Make both with the same --wavelengths and --bands."
    if camera.mask.shape[-2:] != first.mask.shape[-2:] and None in (
        camera.sensor.origin,
        first.sensor.origin,
    ):
        return f"its mask is {times(camera.size)}, not {times(first.size)}. Crop them alike."
    return None


def _corner(camera: Camera) -> np.ndarray:
    """Where the mask starts on the sensor, in the first band."""
    spare = np.subtract(camera.frame_shape, camera.mask.shape[-2:])
    return np.array(camera.sensor.origin) - spare * np.minimum(DIRECTIONS[camera.direction], 0)
