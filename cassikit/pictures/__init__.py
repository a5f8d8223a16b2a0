"""Pictures of cubes and results: sRGB, the viewer, figures and reports."""
