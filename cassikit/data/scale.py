"""One scale for a whole data set, so that a dark scene stays dark and PSNR means the same for all."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from cassikit.data.folder import Scene
from cassikit.errors import CassiError
from cassikit.files.images import band_files
from cassikit.files.sources import load
from cassikit.files.stored import full_range

logger = logging.getLogger(__name__)

#: The field's training scenes are arrays of this name, and its code divides them by this.
FIELD_ARRAY, FIELD_SCALE = "img_expand", 65536
#: A set that is brighter than this is in other units than 0 to 1.
BRIGHTEST = 1.1


def on_one_scale(scenes: Sequence[Scene], scale: float | None = None) -> list[Scene]:
    """The scenes, each with the stored value that stands for 1.

    Without `scale`, 8-bit and 16-bit images keep their type's full range. Other numbers are left as they are
    if they run from 0 to 1, and are otherwise divided by the peak of them all.
    """
    if scale is not None:
        if not 0 < scale < float("inf"):
            raise CassiError(f"--scale {scale} is not allowed. Give the stored value that stands for 1.")
        return [replace(scene, scale=scale) for scene in scenes]
    peaks = {}
    for scene in scenes:
        sample = next(iter(band_files(scene.path).values())) if scene.path.is_dir() else scene.path
        stored = load(sample, "scene", (2, 3))
        if stored.name == FIELD_ARRAY and stored.values.max() > BRIGHTEST:
            logger.warning("The scenes are divided by %d, as the field's code does for its own.", FIELD_SCALE)
            return on_one_scale(scenes, FIELD_SCALE)
        if not stored.white and full_range(stored.values) == 1:
            whole = stored if sample == scene.path else load(scene.path, "scene", (3,))
            peaks[scene] = float(whole.values.max())
    peak = max((peak for peak in peaks.values() if peak < float("inf")), default=0)
    if peak <= BRIGHTEST:
        return list(scenes)
    logger.warning("The scenes reach %g, so all are divided by that. --scale sets another value.", peak)
    return [replace(scene, scale=peak) if scene in peaks else scene for scene in scenes]
