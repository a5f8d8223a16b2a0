"""Cameras as linear operators, with the masks and the noise that simulate them."""
