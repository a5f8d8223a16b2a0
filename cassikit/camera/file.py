"""`camera.toml`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
import tomli_w
from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt

from cassikit.camera.alignment import Alignment
from cassikit.camera.geometry import RANGE, Geometry
from cassikit.camera.masks import read_mask
from cassikit.camera.sensor import SLACK, Sensor
from cassikit.errors import CassiError
from cassikit.files.arrays import check_finite, read_image
from cassikit.files.atomic import atomic
from cassikit.files.outputs import Output, check_suffix, claim
from cassikit.files.sources import files_of, label
from cassikit.files.toml import read_toml, validate
from cassikit.limits import MAX_SIDE
from cassikit.operators.noise import Noise

if TYPE_CHECKING:
    from cassikit.camera.model import Camera

SINGLE_DISPERSER = "single-disperser"
_VERSION_2 = ("margin", "lasers", "centroids", "reflectance")
_Place = Annotated[int, Field(ge=-SLACK, le=MAX_SIDE)]


class CameraFile(BaseModel):
    """The fields of the file. Paths are relative to it."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    version: Literal[1, 2, 3] = 1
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
    # These, and `alignment.cubic`, came with version 2, and `alignment.halo` with version 3.
    margin: NonNegativeInt = 0
    lasers: list[float] | None = None
    centroids: list[float] | None = None
    reflectance: bool = False


def read_fields(path: Path) -> dict[str, Any]:
    """The fields of the `Camera` that a file describes."""
    fields = validate(CameraFile, read_toml(path, "camera"), str(path))
    try:
        return _camera(fields, path)
    except CassiError as error:
        raise CassiError(f"{path}: {error}") from error


def write_camera(camera: Camera, path: Path, force: bool) -> None:
    outputs = camera_files(path)
    arrays = outputs[1].path
    shots = camera.mask if camera.mask.ndim == 4 else camera.mask[None]
    masks = {
        f"mask{shot + 1}" if len(shots) > 1 else "mask": np.moveaxis(mask, 0, 2) if mask.ndim == 3 else mask
        for shot, mask in enumerate(shots)
    }
    names = [
        f"{arrays.name}:{name}" + (":bands-last" if mask.ndim == 3 else "") for name, mask in masks.items()
    ]
    newer = {name: vars(camera)[name] or None for name in _VERSION_2}
    fields: dict[str, Any] = {
        # The oldest version that can hold the camera, so that as many releases as possible read it.
        "version": 3
        if any(camera.alignment.halo)
        else 2
        if any(newer.values()) or camera.alignment.cubic
        else 1,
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
        **newer,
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


def _camera(fields: CameraFile, path: Path) -> dict[str, Any]:
    wavelengths = fields.wavelengths
    if isinstance(wavelengths, str) and not RANGE.fullmatch(wavelengths):
        wavelengths = str(path.parent / wavelengths)
    if fields.shifts and fields.step is not None:
        raise CassiError("it has both `step` and `shifts`. Keep one.")
    bands = fields.bands if fields.bands is not None else len(fields.shifts or fields.response or ()) or None
    geometry = Geometry(bands, fields.step, fields.direction, wavelengths, prefix="")
    files = [path.parent / mask for mask in ([fields.mask] if isinstance(fields.mask, str) else fields.mask)]
    shots = [
        geometry.of(read_mask(file, geometry.bands, step=fields.step), label(file, "mask")) for file in files
    ]
    masks, bands = [shot["mask"] for shot in shots], len(shots[0]["wavelengths"])
    for key, listed in (("shifts", fields.shifts), ("response", fields.response)):
        if listed is not None and (len(listed) != bands or not any(listed)):
            raise CassiError(f"`{key}` needs one value for each of the {bands} bands, not all 0.")
    if fields.centroids is not None and len(fields.centroids) != bands:
        raise CassiError(f"`centroids` needs one value for each of the {bands} bands.")
    if 2 * fields.margin >= min(masks[0].shape[-2:]):
        raise CassiError(f"a `margin` of {fields.margin} leaves nothing of the mask. Give a smaller one.")
    if len(shots) > 1 and fields.operator == SINGLE_DISPERSER:
        raise CassiError('it lists several masks. For one mask per shot, add operator = "multi-shot".')
    if any(mask.shape != masks[0].shape for mask in masks):
        raise CassiError("its masks differ in size. Crop them alike.")
    sources = {
        role: path.parent / name for role in ("dark", "flat", "dead") if (name := getattr(fields, role))
    }
    images: dict[str, Any] = {role: read_image(source, f"{role} image") for role, source in sources.items()}
    for role, image in images.items():
        check_finite(image, f"The {role} image {sources[role]}")
    read = (*files, wavelengths, *sources.values())
    sensor = fields.model_dump(include={"saturation", "origin", "black_level", "keep_hot_pixels"})
    return shots[0] | {
        "mask": np.stack([mask.reshape(-1, *mask.shape[-2:]) for mask in masks]) if masks[1:] else masks[0],
        "shifts": tuple(fields.shifts) if fields.shifts else shots[0]["shifts"],
        "response": tuple(fields.response) if fields.response else None,
        "alignment": fields.alignment,
        "sensor": Sensor(**images, **sensor),
        "noise": Noise.parse(fields.noise) if fields.noise else None,
        "kind": fields.operator,
        **fields.model_dump(include=set(_VERSION_2)),
        "files": (path, *(file for source in read for file in files_of(source))),
    }
