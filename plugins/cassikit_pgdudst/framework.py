"""The proximal gradient descent unfolding framework (the paper's Figure 2)."""

from collections.abc import Callable, Iterator
from typing import Annotated, ClassVar, Literal

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn

import cassikit as ck
from cassikit.layers import gaussian_estimate, rescaled, shifted_back


def at_peak(frames: Tensor, peak: float, bands: int) -> Tensor:
    """Each frame, scaled so that `2y/B` has this peak. With 0, the frames as they are."""
    if not peak:
        return frames
    return frames * (peak * bands / 2 / (frames.amax((1, 2), keepdim=True) + 1e-7))


class DataStep(nn.Module):
    """`v = g − β Âᵀ(Â g − y)` (equation 8), with the residual scaled by `2/B` or by `Â Âᵀ`'s diagonal."""

    def __init__(self, bands: int, degradation: str, normalised: bool, frame_peak: float) -> None:
        super().__init__()
        self.degradation = None if degradation == "none" else ck.make_part(degradation, bands)
        self.beta = nn.Parameter(torch.tensor([1.0 if normalised else 0.5]))
        self.normalised, self.frame_peak = normalised, frame_peak

    def forward(self, y: Tensor, operator: ck.Operator) -> Callable[[Tensor], Tensor]:
        """The step for these frames. Â is made here, once for all the stages that share it."""
        scale = 2 / operator.bands
        if self.degradation is not None:
            masks = operator.frame_masks().expand(len(y), -1, -1, -1)
            operator = operator.corrected(self.degradation(y * scale, masks).to(y.dtype))
        length = self.beta * (
            1 / (operator.gram_diagonal() + 0.01 * operator.bands) if self.normalised else scale
        )

        def step(cube: Tensor) -> Tensor:
            residual = y - at_peak(operator(cube), self.frame_peak, operator.bands)
            return operator.adjoint(residual * length).add_(cube)

        return step


class PGDUF(ck.Unfolding):
    """Each stage takes a gradient step with a learned correction to the mask, and then denoises.

    The defaults are the paper's. `canvas`, `normalised` and `gaussian_start` depart from it to shorten
    training. `frame_peak` and `rescale` serve RDLUF's weights for real captures.

    Args:
        degradation: the registered part that estimates `Â − A`, or `none`.
        share_weights: the middle stages share one set of weights.
        canvas: whether the denoiser sees a cube as wide as the `frame`, or as the `scene`.
        normalised: divide the residual by `Â Âᵀ`'s diagonal, so that the step has the right length anywhere.
        gaussian_start: start from this many iterations towards the estimate under a Gaussian prior. With 0,
            start from the frame, repeated over the bands.
        frame_peak: bring the frame and each `Â g` to this peak. With 0, both are scaled by `2/B`.
        rescale: give the cube the brightness that best explains the frame, which `frame_peak` loses.
    """

    fast_options: ClassVar = {
        "framework.canvas": "scene",
        "framework.normalised": True,
        "framework.gaussian_start": 30,
    }
    hosts_denoisers = replayable = True
    bytes_per_voxel = 130

    def __init__(
        self,
        make_denoiser: ck.MakeDenoiser,
        bands: int,
        stages: int,
        *,
        degradation: str = "dlcb",
        share_weights: bool = True,
        canvas: Literal["frame", "scene"] = "frame",
        normalised: bool = False,
        gaussian_start: Annotated[int, Field(ge=0, le=1000)] = 0,
        frame_peak: NonNegativeFloat = 0.0,
        rescale: bool = False,
    ) -> None:
        super().__init__()
        self.canvas, self.gaussian_start = canvas, gaussian_start
        self.frame_peak, self.rescale = frame_peak, rescale
        # How many stages in a row use each set of weights.
        self.repeats = [1, stages - 2, 1] if share_weights and stages > 2 else [1] * stages
        self.steps = nn.ModuleList(DataStep(bands, degradation, normalised, frame_peak) for _ in self.repeats)
        self.denoisers = nn.ModuleList(
            make_denoiser(bands, sum(self.repeats[:i])) for i in range(len(self.repeats))
        )

    def iterates(self, y: Tensor, operator: ck.Operator) -> Iterator[Tensor]:
        cubes = self._stages(at_peak(y, self.frame_peak, operator.bands), operator)
        return (rescaled(cube, y, operator) for cube in cubes) if self.rescale else cubes

    def _stages(self, y: Tensor, operator: ck.Operator) -> Iterator[Tensor]:
        height, width = operator.scene_shape
        operator = operator.widened() if self.canvas == "frame" else operator
        if self.gaussian_start:
            cube = gaussian_estimate(y, operator, self.gaussian_start)
        else:
            cube = shifted_back(y, operator)
        state = None
        for make_step, denoiser, repeats in zip(self.steps, self.denoisers, self.repeats, strict=True):
            step = make_step(y, operator)
            for _ in range(repeats):
                cube, state = denoiser(step(cube.to(y.dtype).contiguous()), None, state)
                yield cube[..., :height, :width]
