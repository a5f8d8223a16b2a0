"""Scenes with known truth: folders of cubes, and generated ones."""
