"""Layers that several plugins share. Images are `(N, C, H, W)`, fastest when stored channels last."""

from cassikit.layers.resampling import Fold, Unfold, pad_to_multiple

__all__ = ["Fold", "Unfold", "pad_to_multiple"]
