"""Cameras other than the single disperser."""
