"""The arguments by which every task names a camera."""

from dataclasses import dataclass

from cassikit.camera.geometry import Geometry, Wavelengths
from cassikit.camera.masks import Mask, read_mask
from cassikit.camera.model import Camera
from cassikit.data.catalogue import default_mask
from cassikit.errors import CassiError
from cassikit.files.sources import PathLike, Source, files_of, label, path_of
from cassikit.operators.masks import generate_mask


@dataclass(frozen=True, eq=False)
class CameraOptions:
    """A mask with its geometry, or a whole camera.

    Attributes:
        mask: a file or array: `(H, W)`, `(H, W, B)` if it differs per band, or the field's shifted cube.
        camera: a `camera.toml` or a `Camera`, in place of all the others.
        bands: the band count. By default that of the mask or the wavelengths, or else 28.
        step: the shift from one band to the next, in pixels. By default 2.
        direction: the way that longer wavelengths move. By default `right`.
        wavelengths: a list in nm, a file that holds one, or `"FIRST:LAST"`.
    """

    mask: Source | None = None
    camera: PathLike | Camera | None = None
    bands: int | None = None
    step: float | None = None
    direction: str | None = None
    wavelengths: Wavelengths | None = None

    @property
    def given(self) -> bool:
        """Whether it names a mask or a camera."""
        return self.mask is not None or self.camera is not None

    def make(
        self, scene_shape: tuple[int, int] | None = None, seed: int = 0, frame: Source | None = None
    ) -> Camera:
        """The camera. With no mask, one of `scene_shape` is generated from `seed`.

        One of the camera's frames tells what a mask cube is a picture of. A frame of a fetched data set
        brings that set's mask.
        """
        if self.camera is not None:
            others = vars(self) | {"camera": None}
            if extra := [f"--{name}" for name, value in others.items() if value is not None]:
                raise CassiError(f"--camera already sets {', '.join(extra)}. Leave that out, or edit it.")
            return self.camera if isinstance(self.camera, Camera) else Camera.read(self.camera)
        geometry, source = Geometry(self.bands, self.step, self.direction, self.wavelengths), self.mask
        if source is None and (path := path_of(frame)):
            source = default_mask(path)
        if source is not None:
            mask = read_mask(source, geometry.bands, scene_shape, frame, self.step)
        elif scene_shape is not None:
            mask = Mask(generate_mask(*scene_shape, seed))
        else:
            raise CassiError("The camera is not known. Give --mask FILE or --camera FILE.")
        files = (*files_of(source), *files_of(self.wavelengths))
        return Camera(**geometry.of(mask, label(source, "mask")), files=files)
