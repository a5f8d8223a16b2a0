"""`camera.toml`."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import tomli_w
from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat

from cassikit.atomic import atomic
from cassikit.camera.alignment import Alignment
from cassikit.camera.capture import SLACK
from cassikit.camera.flags import RANGE, make_camera
from cassikit.camera.model import SINGLE_DISPERSER, Camera
from cassikit.camera.sensor import Sensor
from cassikit.errors import CassiError
from cassikit.files.api import check_finite, read_image
from cassikit.files.sources import files_of
from cassikit.limits import MAX_SIDE
from cassikit.operators.noise import Noise
from cassikit.outputs import Output, check_suffix, claim
from cassikit.spec import read_toml, validate

_Place = Annotated[int, Field(ge=-SLACK, le=MAX_SIDE)]


class CameraFile(BaseModel):
    """The fields of the file. Paths are relative to it."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    version: Literal[1] = 1
    operator: str = SINGLE_DISPERSER
    mask: str | Annotated[list[str], Field(min_length=1)]
    bands: int | None = None
    wavelengths: str | list[float] | None = None
    direction: str | None = None
    step: float | None = None
    shifts: list[NonNegativeFloat] | None = None
    response: list[NonNegativeFloat] | None = None
    noise: str | None = None
    dark: str | None = None
    flat: str | None = None
    dead: str | None = None
    saturation: float | None = None
    origin: tuple[_Place, _Place] | None = None
    black_level: float | None = None
    keep_hot_pixels: bool = False
    alignment: Alignment = Alignment()


def read_camera(path: Path) -> Camera:
    fields = validate(CameraFile, read_toml(path, "camera"), str(path))
    try:
        return _camera(fields, path)
    except CassiError as error:
        raise CassiError(f"{path}: {str(error).replace(' --', ' ').removeprefix('--')}") from error


def write_camera(camera: Camera, path: Path, force: bool) -> None:
    outputs = camera_files(path)
    arrays = outputs[1].path
    shots = camera.mask if camera.mask.ndim == 4 else camera.mask[None]
    masks = {
        f"mask{shot + 1}" if len(shots) > 1 else "mask": np.moveaxis(mask, 0, 2) if mask.ndim == 3 else mask
        for shot, mask in enumerate(shots)
    }
    names = [f"{arrays.name}:{name}" + ":bands-last" * (mask.ndim == 3) for name, mask in masks.items()]
    fields: dict[str, Any] = {
        "version": 1,
        "operator": camera.kind,
        "mask": names if camera.mask.ndim == 4 else names[0],
        "direction": camera.direction,
        "step": None if camera.shifts else camera.step,
        "noise": camera.noise and str(camera.noise),
        **{role: f"{arrays.name}:{role}" for role in camera.sensor.images},
        "saturation": camera.sensor.saturation,
        "origin": camera.sensor.origin,
        "black_level": camera.sensor.black_level,
        "keep_hot_pixels": camera.sensor.keep_hot_pixels or None,
        "wavelengths": camera.wavelengths,
        "shifts": camera.shifts,
        "response": camera.response,
        "alignment": camera.alignment.model_dump(exclude_defaults=True) or None,
    }
    images: dict[str, Any] = masks | camera.sensor.images
    with claim(outputs, camera.files, force), atomic(path) as scratch:
        np.savez(scratch.with_name(arrays.name), **images)
        text = tomli_w.dumps({key: value for key, value in fields.items() if value is not None})
        scratch.write_text(text, encoding="utf-8")


def camera_files(path: str | os.PathLike[str] | None, purpose: str = "") -> list[Output]:
    """The files that a camera is written to. With a `purpose`, the user did not choose the name."""
    if path is None:
        return []
    check_suffix(path, ".toml")
    toml = Path(path).resolve() if Path(path).is_symlink() else Path(path)
    arrays = Output(toml.with_suffix(".images.npz"), f"the images of {toml.name}")
    return [Output(toml, purpose, named=not purpose), arrays]


def _camera(fields: CameraFile, path: Path) -> Camera:
    wavelengths = fields.wavelengths
    if isinstance(wavelengths, str) and not RANGE.fullmatch(wavelengths):
        wavelengths = str(path.parent / wavelengths)
    if fields.shifts and fields.step is not None:
        raise CassiError("it has both `step` and `shifts`. Keep one.")
    bands = fields.bands if fields.bands is not None else len(fields.shifts or fields.response or ()) or None
    shots = [
        make_camera(path.parent / mask, None, bands, fields.step, fields.direction, wavelengths)
        for mask in ([fields.mask] if isinstance(fields.mask, str) else fields.mask)
    ]
    first = shots[0]
    for key, listed in (("shifts", fields.shifts), ("response", fields.response)):
        if listed is not None and (len(listed) != first.bands or not any(listed)):
            raise CassiError(f"`{key}` needs one value for each of the {first.bands} bands, not all 0.")
    if len(shots) > 1 and fields.operator == SINGLE_DISPERSER:
        raise CassiError('it lists several masks. For one mask per shot, add operator = "multi-shot".')
    if any(shot.mask.shape != first.mask.shape for shot in shots):
        raise CassiError("its masks differ in size. Crop them alike.")
    sources = {
        role: path.parent / name for role in ("dark", "flat", "dead") if (name := getattr(fields, role))
    }
    images: dict[str, Any] = {role: read_image(source, f"{role} image") for role, source in sources.items()}
    for role, image in images.items():
        check_finite(image, f"The {role} image {sources[role]}")
    return Camera(
        np.stack([shot.mask.reshape(-1, *shot.mask.shape[-2:]) for shot in shots])
        if len(shots) > 1
        else first.mask,
        first.wavelengths,
        first.step,
        first.direction,
        tuple(fields.shifts) if fields.shifts else None,
        tuple(fields.response) if fields.response else None,
        fields.alignment,
        Sensor(
            **images, **fields.model_dump(include={"saturation", "origin", "black_level", "keep_hot_pixels"})
        ),
        Noise.parse(fields.noise) if fields.noise else None,
        fields.operator,
        (
            path,
            *(file for shot in shots for file in shot.files),
            *(file for source in sources.values() for file in files_of(source)),
        ),
    )
