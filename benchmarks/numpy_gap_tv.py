"""GAP-TV as it is usually written, on NumPy and scikit-image: a peer for `versus.py`."""

from collections.abc import Callable

import numpy as np
from skimage.restoration import denoise_tv_chambolle
from versus import Work


def prepare(work: Work) -> Callable[[], np.ndarray]:
    bands, _, width = work.cube.shape

    def measure(cube: np.ndarray) -> np.ndarray:
        frame = np.zeros_like(work.frame)
        for band in range(bands):
            frame[:, 2 * band : 2 * band + width] += work.mask * cube[band]
        return frame

    def back(frame: np.ndarray) -> np.ndarray:
        return np.stack([work.mask * frame[:, 2 * band : 2 * band + width] for band in range(bands)])

    def reconstruct() -> np.ndarray:
        gram = measure(np.broadcast_to(work.mask, work.cube.shape))
        cube, target = back(work.frame / gram), work.frame
        for _ in range(100):
            seen = measure(cube)
            target = target + work.frame - seen
            cube = denoise_tv_chambolle(
                cube + back((target - seen) / gram), 0.5, max_num_iter=5, channel_axis=0
            )
        return cube

    return reconstruct
