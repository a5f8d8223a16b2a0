"""Limits on input, far above real use, so that a slip is refused before it fills the memory."""

from cassikit.errors import CassiError

MAX_SIDE = 16_384
MAX_BANDS = 1_024
MAX_VOXELS = 2**31
MAX_STAGES = 2_000


def check_cube_size(height: int, width: int, bands: int, what: str = "The cube") -> None:
    """Refuse a size that is empty or past the limits. `what` starts the message."""
    size = f"{what} is {height}×{width}×{bands}"
    if min(height, width, bands) < 1:
        raise CassiError(f"{size}. It needs at least one row, one column and one band.")
    if max(height, width) > MAX_SIDE or bands > MAX_BANDS or height * width * bands > MAX_VOXELS:
        raise CassiError(
            f"{size}, past the limit of {MAX_SIDE} pixels a side, {MAX_BANDS} bands and "
            f"{MAX_VOXELS} values in all. Check the sizes, or crop or bin the data."
        )
