"""Layers that several plugins share. Images are `(N, C, H, W)`, fastest when stored channels last."""

from cassikit.layers.dense import (
    Conv,
    ConvUp,
    ResidualPair,
    affine,
    conv_chain,
    convolve,
    small_init,
    unfold_blocks,
)
from cassikit.layers.fused import cosines, gelu, gram, pointwise, separable, std_norm
from cassikit.layers.gaussian import gaussian_estimate
from cassikit.layers.grouped import grouped_attention, window_pixels
from cassikit.layers.hourglass import ChannelNorm, FeedForward, Hourglass
from cassikit.layers.inputs import cropped, rescaled, shifted_back, with_masks
from cassikit.layers.resampling import Fold, Unfold, pad_to_multiple
from cassikit.layers.sequential import SequentialUpdate, is_pixelwise, is_side
from cassikit.layers.spectra import band_cosines, constants
from cassikit.layers.update import KalmanUpdate
from cassikit.operators.solvers import conjugate_gradient, diagonal_solver, full_precision

__all__ = [
    "ChannelNorm",
    "Conv",
    "ConvUp",
    "FeedForward",
    "Fold",
    "Hourglass",
    "KalmanUpdate",
    "ResidualPair",
    "SequentialUpdate",
    "Unfold",
    "affine",
    "band_cosines",
    "conjugate_gradient",
    "constants",
    "conv_chain",
    "convolve",
    "cosines",
    "cropped",
    "diagonal_solver",
    "full_precision",
    "gaussian_estimate",
    "gelu",
    "gram",
    "grouped_attention",
    "is_pixelwise",
    "is_side",
    "pad_to_multiple",
    "pointwise",
    "rescaled",
    "separable",
    "shifted_back",
    "small_init",
    "std_norm",
    "unfold_blocks",
    "window_pixels",
    "with_masks",
]
