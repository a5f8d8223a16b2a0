"""The camera."""

import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from cassikit.camera.alignment import Alignment
from cassikit.camera.file import SINGLE_DISPERSER, read_fields, write_camera
from cassikit.camera.geometry import DEFAULT_DIRECTION, DEFAULT_STEP
from cassikit.camera.sensor import Sensor
from cassikit.errors import CassiError, unknown
from cassikit.files.arrays import Floats
from cassikit.operators.base import Operator, as_float_tensor
from cassikit.operators.directions import DIRECTIONS
from cassikit.operators.noise import Noise
from cassikit.operators.single import SingleDisperser
from cassikit.operators.wavelengths import FIELD_WAVELENGTHS
from cassikit.plugin.registry import get_registry


@dataclass(frozen=True, eq=False)
class Camera:
    """Everything that a `camera.toml` holds. Change one with `dataclasses.replace`.

    Attributes:
        mask: `(H, W)`, `(B, H, W)` if it differs per band, or `(shots, 1 or B, H, W)`.
        wavelengths: one per band, in nm.
        shifts: one per band in pixels, in place of `step`, for a prism's curve.
        response: the system's relative sensitivity in each band.
        kind: the name of a registered operator.
        files: the files that it was read from, which no output may replace.
        margin: the width of the mask's rim, which only blur lights. The cube leaves it out.
        lasers: the wavelengths at which the mask was recorded. Two or more have measured the dispersion.
        centroids: how far each band's light lies from the band's own shift, in pixels, as under a line lamp.
        reflectance: `response` is in the frame's units for a reflectance of 1, as a white target gave it.
    """

    mask: Floats
    wavelengths: tuple[float, ...] = FIELD_WAVELENGTHS
    step: float = DEFAULT_STEP
    direction: str = DEFAULT_DIRECTION
    shifts: tuple[float, ...] | None = None
    response: tuple[float, ...] | None = None
    alignment: Alignment = field(default_factory=Alignment)
    sensor: Sensor = field(default_factory=Sensor)
    noise: Noise | None = None
    kind: str = SINGLE_DISPERSER
    files: tuple[Path, ...] = ()
    margin: int = 0
    lasers: tuple[float, ...] | None = None
    centroids: tuple[float, ...] | None = None
    reflectance: bool = False

    def __post_init__(self) -> None:
        if self.direction not in DIRECTIONS:
            raise unknown("direction", self.direction, DIRECTIONS)
        # Arrays and numbers of any type will do, and are kept as the types that the fields name.
        object.__setattr__(self, "mask", np.asarray(self.mask, np.float32))
        object.__setattr__(self, "step", float(self.step))
        object.__setattr__(self, "margin", int(self.margin))
        for name in ("wavelengths", "shifts", "response", "lasers", "centroids"):
            if (values := vars(self)[name]) is not None:
                object.__setattr__(self, name, tuple(map(float, values)))

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Camera:
        """Read a `camera.toml`."""
        return cls(**read_fields(Path(path)))

    def write(self, path: str | os.PathLike[str], force: bool = False) -> None:
        """Write a `camera.toml`, with its images in one `.npz` file beside it."""
        write_camera(self, Path(path), force)

    @property
    def bands(self) -> int:
        return len(self.wavelengths)

    @property
    def size(self) -> tuple[int, int]:
        """The mask's rows and columns, less its margin."""
        return self.mask.shape[-2] - 2 * self.margin, self.mask.shape[-1] - 2 * self.margin

    @property
    def is_signed(self) -> bool:
        """Whether the mask has both signs, beyond what noise would give it."""
        return bool(self.mask.min() < -0.1 * self.mask.max())

    @property
    def axis(self) -> int:
        """The axis of an image along which the bands move."""
        return 0 if DIRECTIONS[self.direction][0] else 1

    @property
    def nominal_shifts(self) -> tuple[float, ...]:
        """How far each band's own wavelength moves along the dispersion, in pixels."""
        return self.shifts or tuple(self.step * band for band in range(self.bands))

    @property
    def band_shifts(self) -> tuple[float, ...]:
        """How far each band's light moves along the dispersion, in pixels."""
        shifts = self.nominal_shifts
        if self.centroids is None:
            return shifts
        return tuple(np.add(shifts, self.centroids).clip(0, max(shifts)).tolist())

    @property
    def lag(self) -> int:
        """The mean step as a whole number of pixels, at least 1."""
        return max(1, round((max(self.band_shifts) - min(self.band_shifts)) / max(self.bands - 1, 1)))

    def with_noise(self, noise: str | Noise | None) -> Camera:
        """This camera with that noise, if any is given."""
        if noise is None:
            return self
        return replace(self, noise=Noise.parse(noise) if isinstance(noise, str) else noise)

    def with_sensor(self, black_level: float | None, keep_hot_pixels: bool) -> Camera:
        """This camera with those of the sensor's fields that are given."""
        sensor = self.sensor if black_level is None else replace(self.sensor, black_level=black_level)
        return replace(self, sensor=replace(sensor, keep_hot_pixels=True) if keep_hot_pixels else sensor)

    def along_rows[Image: (torch.Tensor, NDArray[Any])](self, image: Image) -> Image:
        """An image, transposed if need be so that the dispersion runs along its rows. It undoes itself."""
        return image if self.axis else image.swapaxes(-1, -2)

    @cached_property
    def frame_shape(self) -> tuple[int, int]:
        """The size of a frame that holds all the light."""
        return replace(self, alignment=Alignment(), response=None).operator().frame_shape

    @property
    def raw_shape(self) -> tuple[int, ...]:
        """The size that a raw frame is expected to have."""
        return next((image.shape for image in self.sensor.images.values()), self.frame_shape)

    @cached_property
    def aligned_masks(self) -> torch.Tensor:
        """The mask after its alignment, as `(shots, 1 or B, H, W)`."""
        mask = as_float_tensor(self.mask)
        travel = torch.tensor(self.band_shifts)[:, None] * torch.tensor(DIRECTIONS[self.direction])
        return self.alignment.apply(mask[(None,) * (4 - mask.ndim)], travel)

    def operator(
        self, frame_shape: tuple[int, int] | None = None, valid: ArrayLike | None = None
    ) -> Operator:
        """The camera as a linear operator, by default onto a frame of the full dispersed size."""
        mask, masks = self.mask, self.aligned_masks.clone()
        shifts = self.band_shifts if self.centroids else self.shifts
        shared: dict[str, Any] = {"step": self.step, "direction": self.direction, "shifts": shifts}
        if self.kind == SINGLE_DISPERSER:
            return SingleDisperser(
                masks if mask.ndim == 4 else masks[0].squeeze(0),
                self.bands,
                **shared,
                gain=self.response,
                wavelengths=self.wavelengths,
                frame_shape=frame_shape,
                valid=valid,
            )
        if self.response is not None:
            masks = masks * torch.tensor(self.response)[:, None, None]
        arguments = masks if mask.ndim == 4 else masks[0].squeeze(0), self.bands
        given = {name: value for name, value in shared.items() if value != getattr(Camera, name)}
        factory = get_registry().get("operator", self.kind)
        try:
            operator = factory(*arguments, **given)
        except TypeError as error:
            if refused := [name for name in given if f"keyword argument '{name}'" in str(error)]:
                raise CassiError(f"The operator {self.kind} takes no `{refused[0]}`. Leave it out.") from None
            raise
        weights = None if valid is None else as_float_tensor(valid)
        return operator.replace(wavelengths=self.wavelengths, valid=weights)
