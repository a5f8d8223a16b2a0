"""Learning about the camera, and judging a result, from captures alone."""
