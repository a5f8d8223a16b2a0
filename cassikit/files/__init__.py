"""Frames, masks, cubes and wavelength lists on disk."""
