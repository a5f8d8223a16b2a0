"""Unfolding over the coefficient images of a smooth spectral basis."""

from collections.abc import Iterator
from typing import Annotated, Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

import cassikit as ck
from cassikit.layers import Fold, Unfold, pad_to_multiple
from cassikit_default.basis import Basis, BasisUnfolding


class Stage(nn.Module):
    """A stage's own weights: the maps between the coefficients and the denoiser's half-size features."""

    def __init__(self, rank: int, width: int) -> None:
        super().__init__()
        self.read, self.write = Fold(3 * rank, width), Unfold(width, rank)
        self.write.weight.data *= 0.1
        self.bias = nn.Parameter(torch.zeros(width, 1, 1))
        self.keep = nn.Parameter(torch.full((width, 1, 1), 0.6))
        self.gain = nn.Parameter(torch.ones(rank, 1, 1))


class Subspace(BasisUnfolding):
    """Each stage projects towards the frame, then lets the denoiser correct the coefficients.

    The denoiser works at half size, on features that last from stage to stage. It is shown the
    coefficients, the step that was just taken, and the residual's fine detail correlated with the mask's
    own variation. That last one carries the spectra: without it, they are a small part of a step that
    the mask's mean dominates.

    Args:
        rank: the number of cosines.
        width: the channels that the denoiser sees.
        denoisers: how many sets of denoiser weights the stages share out.
    """

    default_stages = 7

    def __init__(
        self,
        make_denoiser: ck.MakeDenoiser,
        bands: int,
        stages: int,
        *,
        rank: Annotated[int, Field(ge=1, le=256)] = 12,
        width: Annotated[int, Field(ge=1, le=1024)] = 64,
        denoisers: Annotated[int, Field(ge=1, le=64)] = 1,
    ) -> None:
        super().__init__()
        self.rank = rank
        self.stages = nn.ModuleList(Stage(rank, width) for _ in range(stages))
        self.denoisers = nn.ModuleList(
            make_denoiser(width, i * stages // denoisers) for i in range(denoisers)
        )
        self.add_camera_layers(width)

    def coefficients(self, y: Tensor, operator: ck.Operator, basis: Basis) -> Iterator[Tensor]:
        (height, width), bands = operator.scene_shape, operator.bands
        variation = operator.remasked(lambda mask: 2 * (mask - mask.mean((2, 3), keepdim=True)))
        weights = bands / (operator.gram_diagonal() + 0.02 * bands)
        camera = self.camera_features(operator)

        coefficients = basis.grey(y, operator)
        features, state = None, None
        stage: Any
        for index, stage in enumerate(self.stages):
            residual = (y - operator(basis.cube(coefficients))) * weights
            step = basis.correlate(operator.adjoint(residual / 2))
            detail = basis.correlate(variation.adjoint(_detail(residual, operator.valid)))
            coefficients = torch.addcmul(
                coefficients, step, stage.gain * basis.spread[:, None, None] * (2 / bands)
            )

            shown = torch.cat([(2 * coefficients).to(step), step, detail], 1)
            fresh = stage.read(pad_to_multiple(shown, 2)) + camera + stage.bias.to(step)
            features = fresh if features is None else torch.addcmul(fresh, features, stage.keep.to(step))
            denoiser = self.denoisers[index * len(self.denoisers) // len(self.stages)]
            features, state = denoiser(features, None, state)
            coefficients = coefficients + stage.write(features)[..., :height, :width]
            yield coefficients


def _detail(frame: Tensor, valid: Tensor | None) -> Tensor:
    """A frame less its running mean along the rows, over the valid pixels.

    Dispersion smears the scene along the rows, so what remains is mostly the mask's doing. It is divided
    by the root of its local size, so that bright edges do not drown dim regions.
    """
    counted = torch.ones_like(frame[:1, :1]) if valid is None else valid.reshape(-1, *frame.shape[1:])
    detail = frame - _box(frame * counted, 1, 17) / _box(counted, 1, 17).clamp_min(1 / 17)
    return 0.7 * detail * (_box(_box(detail.square(), 1, 9), 3, 1) + 1e-3).rsqrt().sqrt()


def _box(frames: Tensor, rows: int, columns: int) -> Tensor:
    """The mean of each window, with zeros beyond the edges."""
    padded = F.pad(frames[:, None], (columns // 2, columns // 2, rows // 2, rows // 2))
    return F.avg_pool2d(padded, (rows, columns), 1)[:, 0]
