"""Generated masks."""

import numpy as np
from numpy.typing import NDArray

from cassikit.limits import check_cube_size


def generate_mask(
    height: int,
    width: int,
    seed: int | np.random.Generator = 0,
    *,
    open_share: float = 0.5,
    feature: float = 2.2,
    blur: float = 0.5,
    leak: float = 0.02,
    unevenness: float = 0.05,
    exposure: float = 1.1,
) -> NDArray[np.float32]:
    """Make a random coded aperture, as a sensor sees it.

    The defaults resemble the field's masks. With `blur`, `leak` and `unevenness` at 0, the mask is binary.

    Args:
        height: the number of rows.
        width: the number of columns.
        seed: a seed, or a generator.
        open_share: the share of the aperture's cells that pass light.
        feature: the side of one cell, in sensor pixels.
        blur: σ of the optics' Gaussian blur, in pixels.
        leak: the light that a closed cell passes.
        unevenness: the depth of a slow variation in brightness across the field.
        exposure: the brightness of an open cell, before the mask is clipped to 1.

    Returns:
        An `(H, W)` mask from 0 to 1.
    """
    from scipy.ndimage import gaussian_filter

    check_cube_size(height, width, 1, "The mask")
    rng = np.random.default_rng(seed)
    rows, columns = ((np.arange(side) / feature).astype(int) for side in (height, width))
    cells = rng.random((rows[-1] + 1, columns[-1] + 1)) < open_share
    mask = gaussian_filter(cells[np.ix_(rows, columns)].astype(np.float32), blur)
    phases = rng.uniform(0, 2 * np.pi, 2)
    slow = np.outer(
        np.cos(np.linspace(0, 3, height) + phases[0]), np.cos(np.linspace(0, 3, width) + phases[1])
    )
    mask = (leak + (1 - leak) * mask) * (1 - unevenness * (1 + slow) / 2)
    return np.minimum(exposure * mask, 1).astype(np.float32)
