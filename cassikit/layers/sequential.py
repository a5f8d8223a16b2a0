"""The Kalman update of a camera with several exposures, taken one after another."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cassikit.layers.dense import affine
from cassikit.layers.update import DEAD, FLOOR, KalmanUpdate
from cassikit.operators.base import Operator
from cassikit.operators.solvers import full_precision

#: A side camera settles the spectra that it sees with at least this share of its greatest power.
SEEN = 3e-3
#: The share of their prior variance that settled spectra keep.
LEFT = 0.2


def is_pixelwise(camera: Operator) -> bool:
    """Whether each pixel of the frame sees one pixel of the scene, as with a dual disperser."""
    return not camera.optics and camera.upright().rows(slice(0)) is not None


def is_side(camera: Operator) -> bool:
    """Whether it is a side camera's channel, which weighs the bands alike at every pixel."""
    return is_pixelwise(camera) and camera.plain_masks.shape[1] == 1


class SequentialUpdate:
    """A `KalmanUpdate` for each exposure in turn, so the cost grows in step with their number.

    Pixelwise exposures come first, and are solved together and exactly. Each of the others then moves the
    estimate under the same prior, less the spectra that a side camera has settled.

    Args:
        basis: `(bands, rank)`.
        sweeps: how often several shots are gone through. Each sweep comes nearer to their joint solution.
        stray: as in `KalmanUpdate`, for the exposures that are not pixelwise.
    """

    def __init__(
        self, y: Tensor, operator: Operator, basis: Tensor, sweeps: int = 1, stray: float = 0
    ) -> None:
        exposures = operator.measurements(y)
        with full_precision(y):
            self.pixelwise = [_Pixels(*each, basis) for each in exposures if is_pixelwise(each[1])]
            self.sides = [pixels.curve for pixels in self.pixelwise if pixels.is_side]
            self.axes = self.kept = None
            if self.sides and len(self.pixelwise) < len(exposures):
                curves = torch.stack(self.sides)
                self.axes = _axes_along(curves)
                power = (curves @ self.axes).square().sum(0)
                self.kept = LEFT + (1 - LEFT) / (1 + power / (SEEN * power.max() + 1e-30))
                basis = basis @ self.axes
        self.others = [
            (camera, KalmanUpdate(camera.turn(frame), camera.upright(), basis, stray))
            for frame, camera in exposures
            if not is_pixelwise(camera)
        ]
        self.sweeps = sweeps if len(self.others) > 1 else 1

    def __call__(
        self, images: Tensor, direction: Tensor, variances: Tensor, spectrum: Tensor, side_noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The step and the score, as `KalmanUpdate` gives them.

        Several shots give the mean of their scores, and a side camera adds nothing to it.

        `side_noise`, `(N, 1, H, W)`, is the variance in each band that a side camera counts as noise.
        """
        with full_precision(images):
            if not self.pixelwise:
                return self._others(images, direction, variances, spectrum)
            step, score = self._pixelwise(images, direction, variances, spectrum, side_noise)
            if not self.others:
                return step, score
            if self.axes is None or self.kept is None:
                change, more = self._others(images + step, direction, variances, spectrum)
                return step + change, score + more
            images, direction = (
                affine(images + step, self.axes.T),
                affine(direction, (self.axes * self.kept).T),
            )
            change, more = self._others(
                images, direction, variances, spectrum @ self.axes.square() * self.kept
            )
            return affine(change, self.axes, add=step), affine(more, self.axes, add=score)

    def _pixelwise(
        self, images: Tensor, direction: Tensor, variances: Tensor, spectrum: Tensor, side_noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        """One scalar measurement after another, each under the prior that the earlier ones leave."""
        step, score = torch.zeros_like(images), torch.zeros_like(images)
        gains: list[tuple[Tensor, Tensor]] = []
        for pixels in self.pixelwise:
            row = pixels.row
            spread = direction * _dot(direction, row) + variances[:, :1] * (spectrum[:, None, None] * row)
            for earlier, variance in gains:
                spread = spread - earlier * (_dot(earlier, row) / variance)
            noise = pixels.white * (side_noise if pixels.is_side else variances[:, 1:]) + pixels.floor
            variance = _dot(spread, row).clamp_min(0) + noise
            dual = (pixels.frame - _dot(images + step, row)) / variance
            step = torch.addcmul(step, spread, dual)
            score = score if pixels.is_side else torch.addcmul(score, row, dual)
            gains.append((spread, variance))
        return step, score

    def _others(
        self, images: Tensor, direction: Tensor, variances: Tensor, spectrum: Tensor
    ) -> tuple[Tensor, Tensor]:
        step = score = None
        for camera, update in self.others * self.sweeps:
            moved = images if step is None else images + step
            found = update(camera.turn(moved), camera.turn(direction), camera.turn(variances), spectrum)
            change, more = map(camera.turn_back, found)
            step, score = (change, more) if step is None or score is None else (step + change, score + more)
        assert step is not None and score is not None
        return step, score if len(self.others) == 1 else score / len(self.others)


class _Pixels:
    """A pixelwise exposure, brought to a mask whose peak is 1.

    Attributes:
        row: what each coefficient sends to the pixel, `(1 or N, rank, H, W)`. `curve` is its mean.
        white: what a unit variance in every band sends.
    """

    def __init__(self, y: Tensor, camera: Operator, basis: Tensor) -> None:
        self.is_side, peak = is_side(camera), camera.masks.detach().abs().amax().clamp_min(1e-30)
        if self.is_side:
            gain = (torch.ones_like(basis[:, 0]) if camera.gain is None else camera.gain) / peak
            mask = camera.plain_masks
            row, self.white = mask.movedim(1, 3) * (gain @ basis), mask.square() * gain.square().sum()
        else:
            masks = camera.masks / peak
            row, self.white = masks.movedim(1, 3) @ basis, masks.square().sum(1, keepdim=True)
        self.row, self.curve = row.movedim(3, 1), row.detach().mean((0, 1, 2))
        self.frame = y[:, None] / peak
        self.floor = (FLOOR + DEAD * (1 - camera.keep_valid(torch.ones_like(y))))[:, None]


def _axes_along(curves: Tensor) -> Tensor:
    """Orthonormal columns, of which the first ones span the rows of `curves`, by Householder's reflections.

    A library's factorisation would wait for a GPU, and its other columns would differ between devices.
    """
    axes = torch.ones_like(curves[0]).diag_embed()
    for index, curve in enumerate(curves[: len(axes) - 1]):
        rest = (curve @ axes)[index:]
        normal = torch.cat([rest[:1] + rest.norm().copysign(rest[0]), rest[1:]])
        normal = F.pad(F.normalize(normal, dim=0, eps=1e-30), (index, 0))
        axes = axes - 2 * torch.outer(axes @ normal, normal)
    return axes


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1, keepdim=True)
