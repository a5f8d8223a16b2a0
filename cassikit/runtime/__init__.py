"""Running methods fast: devices, precision, compilation, memory and tiles."""
