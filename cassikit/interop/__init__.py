"""Bridges to other libraries, which are optional extras."""
