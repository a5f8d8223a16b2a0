"""The camera."""

import inspect
import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from numpy.typing import ArrayLike

from cassikit.camera.alignment import Alignment
from cassikit.camera.sensor import Sensor
from cassikit.errors import unknown
from cassikit.files.api import Floats
from cassikit.operators.base import Operator, as_float_tensor
from cassikit.operators.noise import Noise
from cassikit.operators.single import SingleDisperser
from cassikit.registry import get_registry
from cassikit.wavelengths import FIELD_WAVELENGTHS

SINGLE_DISPERSER = "single-disperser"
#: One pixel along each direction, down and right.
HEADINGS = {"right": (0, 1), "left": (0, -1), "down": (1, 0), "up": (-1, 0)}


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
    """

    mask: Floats
    wavelengths: tuple[float, ...] = FIELD_WAVELENGTHS
    step: float = 2.0
    direction: str = "right"
    shifts: tuple[float, ...] | None = None
    response: tuple[float, ...] | None = None
    alignment: Alignment = field(default_factory=Alignment)
    sensor: Sensor = field(default_factory=Sensor)
    noise: Noise | None = None
    kind: str = SINGLE_DISPERSER
    files: tuple[Path, ...] = ()

    def __post_init__(self) -> None:
        if self.direction not in HEADINGS:
            raise unknown("direction", self.direction, HEADINGS)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Camera":
        """Read a `camera.toml`."""
        from cassikit.camera.file import read_camera

        return read_camera(Path(path))

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write a `camera.toml`, with its images in one `.npz` file beside it."""
        from cassikit.camera.file import write_camera

        write_camera(self, Path(path))

    @property
    def bands(self) -> int:
        return len(self.wavelengths)

    @property
    def band_shifts(self) -> tuple[float, ...]:
        """How far each band moves along the dispersion, in pixels."""
        return self.shifts or tuple(self.step * band for band in range(self.bands))

    @property
    def lag(self) -> int:
        """The mean step as a whole number of pixels, at least 1."""
        return max(1, round((max(self.band_shifts) - min(self.band_shifts)) / max(self.bands - 1, 1)))

    @cached_property
    def frame_shape(self) -> tuple[int, int]:
        """The size of a frame that holds all the light."""
        return replace(self, alignment=Alignment(), response=None).operator().frame_shape

    def operator(
        self, frame_shape: tuple[int, int] | None = None, valid: ArrayLike | None = None
    ) -> Operator:
        """The camera as a linear operator, by default onto a frame of the full dispersed size."""
        mask = as_float_tensor(self.mask)
        travel = torch.tensor(self.band_shifts)[:, None] * torch.tensor(HEADINGS[self.direction])
        masks = self.alignment.apply(mask[(None,) * (4 - mask.ndim)], travel)
        if self.response is not None:
            masks = masks * torch.tensor(self.response)[:, None, None]
        factory = (
            SingleDisperser if self.kind == SINGLE_DISPERSER else get_registry().get("operator", self.kind)
        )
        offered: dict[str, Any] = {
            "step": self.step,
            "direction": self.direction,
            "shifts": self.shifts,
            "wavelengths": self.wavelengths,
            "frame_shape": frame_shape,
            "valid": valid,
        }
        taken = inspect.signature(factory).parameters
        return factory(
            masks if mask.ndim == 4 else masks[0].squeeze(0),
            self.bands,
            **{key: value for key, value in offered.items() if key in taken},
        )
