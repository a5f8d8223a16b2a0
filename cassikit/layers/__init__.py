"""Layers that several plugins share. Images are `(N, C, H, W)`, fastest when stored channels last."""

from cassikit.layers.fused import convolve, gram, pointwise, separable, std_norm
from cassikit.layers.resampling import Fold, Unfold, pad_to_multiple

__all__ = ["Fold", "Unfold", "convolve", "gram", "pad_to_multiple", "pointwise", "separable", "std_norm"]
