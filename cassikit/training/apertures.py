"""Binary masks that repeat one tile, and the search for a good tile."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cassikit.losses import rmse
from cassikit.methods.method import Method
from cassikit.operators.noise import Noise
from cassikit.operators.single import SingleDisperser
from cassikit.training.patches import Patches

#: The tile's rows, and the fewest columns, in elements.
ROWS, COLUMNS = 8, 64
#: The patches in a step, their height in pixels, and how far a step moves an element's score.
BATCH, HEIGHT, RATE = 2, 32, 0.01


@dataclass(frozen=True)
class Aperture:
    """How a tile of scores becomes a mask, for `camera`, whose longer wavelengths move right.

    The elements with the highest scores are open, so the mask always passes the same share of the light.
    """

    camera: SingleDisperser
    element: int
    open_share: float

    @property
    def tile_shape(self) -> tuple[int, int]:
        """A tile is longer than the dispersion, so that no two bands meet the same pattern."""
        return ROWS, max(COLUMNS, 8 * math.ceil(float(self.camera.shifts.max()) / self.element / 7))

    def mask(self, scores: Tensor, height: int, width: int, top: int = 0, left: int = 0) -> Tensor:
        """A part of the endless mask. Its gradient passes straight through the threshold to the scores."""
        ranks = scores.flatten().argsort(descending=True).argsort().view_as(scores)
        tile = (ranks < round(self.open_share * scores.numel())) + (scores - scores.detach())
        rows = (top + torch.arange(height, device=tile.device)) // self.element % tile.shape[0]
        columns = (left + torch.arange(width, device=tile.device)) // self.element % tile.shape[1]
        return tile[rows][:, columns]

    def starts(self, rng: np.random.Generator) -> Iterator[Tensor]:
        """White noise, and then several kinds of noise in which neighbouring elements tend to differ."""
        down, along = (np.abs(np.fft.fftfreq(side)) for side in self.tile_shape)
        down, along = np.meshgrid(down, along, indexing="ij")
        radius = np.hypot(down, along)
        for gain in (1, radius, radius**2, down, down**2, down**4, along, down * along):
            noise = np.fft.ifft2(np.fft.fft2(rng.normal(size=self.tile_shape)) * gain).real
            yield torch.from_numpy(noise.argsort(None).argsort().reshape(noise.shape) / noise.size).float()


def descend(
    aperture: Aperture,
    scores: Tensor,
    method: Method,
    patches: Patches,
    noise: Noise | None,
    rng: np.random.Generator,
    progress: Callable[[int], float],
) -> Iterator[Tensor]:
    """The scores after each step of gradient descent on the method's error, until `progress(step)` is 1."""
    whole, scores = aperture.camera, scores.clone().requires_grad_()
    width, optimizer, step = aperture.tile_shape[1] * aperture.element, torch.optim.Adam([scores], RATE), 0
    while (done := progress(step)) < 1:
        top, left = rng.integers(width, size=2).tolist()
        mask = aperture.mask(scores, HEIGHT, width, top, left)
        camera = SingleDisperser(
            mask, whole.bands, shifts=whole.shifts, gain=whole.gain, wavelengths=whole.wavelengths, wrap=True
        )
        cubes = patches.draw(rng, BATCH, HEIGHT, width, whole.wavelengths)
        frames = camera(cubes)
        if noise:
            frames = frames + (noise(frames.detach()) - frames.detach())
        (gradient,) = torch.autograd.grad(rmse(method(frames, camera).float(), cubes), scores)
        scores.grad = F.normalize(gradient.nan_to_num().flatten(), dim=0).view_as(scores)
        optimizer.param_groups[0]["lr"] = RATE * (1 - done)
        optimizer.step()
        step += 1
        yield scores.detach().clone()
