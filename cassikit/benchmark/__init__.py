"""Scoring methods on scenes, and comparing how they train."""
