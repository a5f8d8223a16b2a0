"""One scene's captures, joined into the frame and the operator that a method takes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from cassikit.calibration.offsets import cleaned, without_rim
from cassikit.calibration.side import side_channels
from cassikit.camera.capture import Capture
from cassikit.camera.model import Camera
from cassikit.camera.side import SideImage
from cassikit.camera.straight import Straightening
from cassikit.files.arrays import Floats
from cassikit.operators.base import Operator
from cassikit.operators.stack import Stack


@dataclass(frozen=True)
class Measurement:
    """Straightened exposures, each a `(1, rows, columns)` frame with its operator.

    Attributes:
        camera: that of the first shot.
        black_level: what was taken out of the first shot.
    """

    exposures: list[tuple[Tensor, Operator]]
    camera: Camera
    straight: Straightening
    black_level: float

    @classmethod
    def of(cls, captures: Sequence[Capture], cameras: Sequence[Camera]) -> Self:
        """The shots, each freed of its black level."""
        straight, exposures, levels = Straightening.of(cameras), [], []
        # Methods expect a response of about 1, and a white's is in the sensor's counts.
        unit = max(cameras[0].response or [1]) if cameras[0].reflectance else 1
        for raw, tilted in zip(captures, cameras, strict=True):
            camera = straight.camera(tilted)
            capture, level = cleaned(straight.capture(raw), camera)
            if camera.margin or straight.slope:
                capture = without_rim(capture, camera, camera.margin + 2 * straight.spare)
            operator = capture.operator(camera)
            if unit != 1 and operator.gain is not None:
                operator = operator.replace(gain=operator.gain / unit, lamp_known=True)
            exposures.append((capture.frame[None] / unit, operator))
            levels.append(level)
        return cls(exposures, cameras[0], straight, levels[0])

    def with_side(self, side: SideImage, cube: Tensor) -> Self:
        """With a side camera's channels, fitted to the first shot and a first `(B, H, W)` estimate."""
        frame, operator = self.exposures[0]
        channels = side_channels(side, frame[0], operator, cube, self.camera, self.straight)
        return replace(self, exposures=[*self.exposures, *channels])

    def joined(self) -> tuple[Tensor, Operator]:
        if len(self.exposures) == 1:
            return self.exposures[0]
        frames, operators = zip(*self.exposures, strict=True)
        stack = Stack(*operators)
        return stack.join(frames), stack

    def on_sensor(self, cube: Tensor, smooth: bool = False) -> Floats:
        """A method's `(B, H, W)` cube as `(H, W, B)`, sheared back and without the mask's margin.

        `smooth` interpolates linearly, so that a standard deviation stays positive.
        """
        cube = self.straight.back(cube, lobes=1) if smooth else self.straight.back(cube)
        (rows, columns), margin = cube.shape[1:], self.camera.margin
        return cube[:, margin : rows - margin, margin : columns - margin].permute(1, 2, 0).numpy()
