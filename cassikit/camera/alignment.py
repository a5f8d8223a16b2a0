"""How the mask really lies on the sensor, against where it was when it was recorded."""

import math
from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat
from torch import Tensor

MAX_BLUR = 3.0
#: The largest share of the light that a halo takes, and the side of the square that it covers, in pixels.
MAX_HALO, HALO_SIDE = 0.7, 11
_Blur = Annotated[float, Field(ge=0, le=MAX_BLUR)]


class Alignment(BaseModel):
    """The mask is turned about its centre and moved, bilinearly, and then blurred. The cube stays put.

    Attributes:
        shift: pixels down and to the right.
        rotation: degrees anticlockwise.
        blur: σ in pixels, down the columns and along the rows.
        tilt: degrees anticlockwise between the dispersion and the sensor's axis.
        outside: what moves in from beyond the recorded mask: `dark`, or more of its `edge`.
        cubic: the mask is an image that the optics have blurred, so it is moved bicubically, which adds no
            more blur.
        halo: the share of the light that is spread too widely to show the pattern, at the mask's centre, and
            how much more is at its corners. It grows as the square of the distance, up to `MAX_HALO`.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    shift: tuple[float, float] = (0.0, 0.0)
    rotation: float = 0.0
    blur: tuple[_Blur, _Blur] = (0.0, 0.0)
    tilt: Annotated[float, Field(gt=-45, lt=45)] = 0.0
    outside: Literal["dark", "edge"] = "dark"
    cubic: bool = False
    halo: tuple[Annotated[float, Field(ge=0, le=MAX_HALO)], NonNegativeFloat] = (0.0, 0.0)

    @property
    def slope(self) -> float:
        """The pixels that light drifts down for each that it moves right."""
        return -math.tan(math.radians(self.tilt))

    def upright(self, direction: str, back: bool = False) -> Alignment:
        """As it is seen once longer wavelengths move right or, with `back`, the reverse."""
        (first, second), blur = self.shift, self.blur
        flip = -1 if direction in ("left", "up") else 1
        if direction in ("down", "up"):
            shift, blur, sense = (flip * second, first) if back else (second, flip * first), blur[::-1], -flip
        else:
            shift, sense = (first, flip * second), flip
        turned = {"shift": shift, "rotation": sense * self.rotation, "blur": blur, "tilt": sense * self.tilt}
        return self.model_copy(update=turned)

    def rounded(self) -> Alignment:
        """With no more digits than a calibration can tell. Adding 0 makes −0 plain."""
        return Alignment(
            shift=(round(self.shift[0], 3) + 0.0, round(self.shift[1], 3) + 0.0),
            rotation=round(self.rotation, 4) + 0.0,
            blur=(round(self.blur[0], 3), round(self.blur[1], 3)),
            tilt=round(self.tilt, 3) + 0.0,
            outside=self.outside,
            cubic=self.cubic,
            halo=self.halo,
        )

    def apply(self, masks: Tensor, travel: Tensor) -> Tensor:
        """Move `(S, 1 or B, H, W)` masks. `travel`, `(B, 2)`, is each band's dispersion, down and right."""
        if any(self.halo):
            masks = _haloed(masks, *self.halo)
        if self.shift == (0, 0) and self.rotation == self.tilt == 0:
            return blurred(masks, self.blur)
        rows, columns = torch.arange(masks.shape[2])[:, None], torch.arange(masks.shape[3])
        if self.tilt == 0:
            return blurred(self.sample(masks, rows, columns), self.blur)
        moved = masks.new_empty(len(masks), len(travel), *masks.shape[2:])
        for band, (down, right) in enumerate(self.drift(travel)):
            plane = masks[:, band % masks.shape[1], None]
            moved[:, band] = blurred(self.sample(plane, rows - down, columns - right)[:, 0], self.blur)
        return moved

    def drift(self, travel: Tensor) -> Tensor:
        """How far the tilt carries each band across the dispersion, down and right."""
        return math.tan(math.radians(self.tilt)) * torch.stack([-travel[:, 1], travel[:, 0]], 1)

    def sample(self, masks: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        """The moved masks at the given pixels, which broadcast to `(h, w)` or `(S, h, w)`."""
        height, width = masks.shape[2:]
        down, right = rows - self.shift[0] - (height - 1) / 2, columns - self.shift[1] - (width - 1) / 2
        cos, sin = math.cos(math.radians(self.rotation)), math.sin(math.radians(self.rotation))
        per_column = torch.tensor([2 * cos / width, 2 * sin / height]).view(2, 1, 1, 1)
        per_row = torch.tensor([-2 * sin / width, 2 * cos / height]).view(2, 1, 1, 1)
        grid = (right * per_column + down * per_row).movedim(0, 3).expand(len(masks), -1, -1, -1)
        padding = "zeros" if self.outside == "dark" else "border"
        return F.grid_sample(masks, grid, "bicubic" if self.cubic else "bilinear", padding, False)


def _haloed(masks: Tensor, centre: float, growth: float) -> Tensor:
    height, width = masks.shape[2:]
    down, right = (torch.arange(size) - (size - 1) / 2 for size in (height, width))
    shares = centre + growth * (down[:, None] ** 2 + right**2) * 4 / (height**2 + width**2)
    spread = masks
    for box in ((HALO_SIDE, 1), (1, HALO_SIDE)):
        spread = F.avg_pool2d(spread, box, 1, (box[0] // 2, box[1] // 2), count_include_pad=False)
    return masks.lerp(spread, shares.clamp_max(MAX_HALO))


def blurred(masks: Tensor, sigmas: tuple[float, float]) -> Tensor:
    """Blur by passes of three taps whose variances add up to σ², which holds even for a tiny σ.

    One full pass, σ² = ½, is what a continuous spectrum adds to bands that lie two pixels apart.
    """
    for axis, sigma in zip((-2, -1), sigmas, strict=True):
        passes, rest = divmod(sigma**2, 0.5)
        for variance in filter(None, [0.5] * int(passes) + [rest]):
            length = masks.shape[axis]
            padded = torch.cat([masks.narrow(axis, 0, 1), masks, masks.narrow(axis, -1, 1)], axis)
            masks = masks.lerp(
                (padded.narrow(axis, 0, length) + padded.narrow(axis, 2, length)) / 2, variance
            )
    return masks
