"""A first estimate from a Gaussian prior, which finds the colours far sooner than projections do."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cassikit.layers.spectra import band_cosines
from cassikit.operators.base import Operator
from cassikit.operators.solvers import conjugate_gradient, diagonal_solver

RANK = 8
#: The prior's variance in each octave, finest first, for the mean over the bands and for the other cosines.
GREY = (0.2, 0.3, 0.25, 0.2, 0.2)
COLOUR = (0.0, 0.03, 0.2, 0.25, 0.25)
#: The variance of what the prior leaves out, per band.
NOISE = 0.03


@torch.no_grad()
def gaussian_estimate(y: Tensor, operator: Operator, iterations: int) -> Tensor:
    """`K Aᵀ (A K Aᵀ + μ)⁻¹ y` by conjugate gradients, for a prior K that is smooth in space and wavelength.

    K is a sum over the first cosines along the bands and over the octaves of a bilinear pyramid.
    """
    (height, width), bands = operator.scene_shape, operator.bands
    order, cosines = torch.arange(RANK).to(y), band_cosines(bands, RANK).to(y).expand(len(y), -1, -1)
    octaves = torch.where(order == 0, y.new_tensor(GREY)[:, None], y.new_tensor(COLOUR)[:, None])
    variances = (octaves / (1 + (order / 2) ** 2.5))[..., None, None]
    multiple = 2 ** (len(GREY) - 1)

    def prior_of_adjoint(frame: Tensor) -> Tensor:
        images = torch.bmm(cosines.mT, operator.adjoint(frame).flatten(2)).view(-1, RANK, height, width)
        images = F.pad(images, (0, -width % multiple, 0, -height % multiple))
        smooth = _smooth(images.contiguous(memory_format=torch.channels_last), variances)
        return torch.bmm(cosines, smooth[..., :height, :width].flatten(2)).unflatten(2, (height, width))

    def gram(frame: Tensor) -> Tensor:
        return operator(prior_of_adjoint(frame)) + NOISE * bands * frame

    with torch.autocast(y.device.type, enabled=False):
        precondition = diagonal_solver(operator.gram_diagonal() + 0.1 * bands)
        y = operator.keep_valid(y)
        dual = conjugate_gradient(gram, y, precondition, iterations=iterations, reorthogonalise=True)
        return prior_of_adjoint(dual)


def _smooth(images: Tensor, variances: Tensor) -> Tensor:
    """`Σ_l variances[l] · Uˡ (Uˡ)ᵀ images`, where U doubles an image bilinearly."""
    if len(variances) == 1:
        return images * variances[0]
    taps = images.new_tensor([0.25, 0.75, 0.75, 0.25])
    window = torch.outer(taps, taps).expand(RANK, 1, 4, 4)
    coarse = F.conv2d(F.pad(images, (1, 1, 1, 1), "replicate"), window, stride=2, groups=RANK)
    return F.interpolate(_smooth(coarse, variances[1:]), scale_factor=2, mode="bilinear").addcmul_(
        images, variances[0]
    )
