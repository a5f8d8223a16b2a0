"""Turning other projects' checkpoints into weights files."""
