"""Scenes: folders of them, generated ones and public data sets."""
