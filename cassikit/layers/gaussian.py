"""A first estimate from a Gaussian prior, which finds the colours far sooner than projections do."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cassikit.layers.spectra import band_cosines, constants
from cassikit.operators.base import Operator
from cassikit.operators.solvers import conjugate_gradient, diagonal_solver, true_fp32

RANK = 8
#: The prior's variance in each octave, finest first, for the mean over the bands and for the other cosines.
GREY = (0.2, 0.3, 0.25, 0.2, 0.2)
COLOUR = (0.0, 0.03, 0.2, 0.25, 0.25)
#: The variance of what the prior leaves out, per band.
NOISE = 0.03


@torch.no_grad()
@true_fp32()
def gaussian_estimate(y: Tensor, operator: Operator, iterations: int) -> Tensor:
    """`K Aᵀ (A K Aᵀ + μ)⁻¹ y` by conjugate gradients, for a prior K that is smooth in space and wavelength.

    K is a sum over the first cosines along the bands and over the octaves of a bilinear pyramid.
    """
    (height, width), bands = operator.scene_shape, operator.bands
    order = torch.arange(RANK, dtype=y.dtype, device=y.device)
    cosines = band_cosines(bands, RANK, y.device).to(y).expand(len(y), -1, -1)
    grey, colour = constants(GREY + COLOUR, y).view(2, -1, 1)
    octaves = torch.where(order == 0, grey, colour)
    variances = (octaves / (1 + (order / 2) ** 2.5))[..., None, None]
    multiple = 2 ** (len(GREY) - 1)
    taps = constants([0.25, 0.75, 0.75, 0.25], y)
    window = torch.outer(taps, taps).expand(RANK, 1, 4, 4)
    # On a GPU, channels last would send the convolution to cuDNN, which may round to TF32.
    layout = torch.channels_last if y.is_cpu else torch.contiguous_format

    def prior_of_adjoint(frame: Tensor) -> Tensor:
        images = torch.bmm(cosines.mT, operator.adjoint(frame).flatten(2)).view(-1, RANK, height, width)
        images = F.pad(images, (0, -width % multiple, 0, -height % multiple))
        smooth = _smooth(images.contiguous(memory_format=layout), variances, window)
        return torch.bmm(cosines, smooth[..., :height, :width].flatten(2)).unflatten(2, (height, width))

    def gram(frame: Tensor) -> Tensor:
        return operator(prior_of_adjoint(frame)) + NOISE * bands * frame

    with torch.autocast(y.device.type, enabled=False):
        precondition = diagonal_solver(operator.gram_diagonal() + 0.1 * bands)
        y = operator.keep_valid(y)
        dual = conjugate_gradient(gram, y, precondition, iterations=iterations, reorthogonalise=True)
        return prior_of_adjoint(dual)


def _smooth(images: Tensor, variances: Tensor, window: Tensor) -> Tensor:
    """`Σ_l variances[l] · Uˡ (Uˡ)ᵀ images`, where U doubles an image bilinearly, as `window` does."""
    if len(variances) == 1:
        return images * variances[0]
    coarse = F.conv2d(F.pad(images, (1, 1, 1, 1), "replicate"), window, stride=2, groups=RANK)
    coarse = _smooth(coarse, variances[1:], window)
    return F.interpolate(coarse, scale_factor=2, mode="bilinear").addcmul_(images, variances[0])
