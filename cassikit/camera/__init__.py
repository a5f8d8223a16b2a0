"""A camera as a lab knows it: mask, geometry, sensor and noise."""
