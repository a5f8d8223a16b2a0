"""The parts of a moved and blurred mask that light some patches of a frame."""

import math
from functools import lru_cache, partial

import torch
from torch import Tensor

from cassikit.camera.alignment import Alignment, blurred

# One round of a descent samples about this many positions of the mask.
_KEPT = 12


class MaskWindows:
    """Samples `(1 or B, H, W)` masks round some corners, `(patches, 2)`.

    A descent varies one unknown at a time, and the blur and the step move no sample. So samples are kept.
    """

    def __init__(self, masks: Tensor, corners: Tensor) -> None:
        self._sampled = lru_cache(_KEPT)(partial(_sampled, masks, corners.float()))

    def __call__(self, alignment: Alignment, shifts: Tensor, down: range, along: range) -> Tensor:
        """The mask at these offsets from each corner, `(patches, down, shifts · along)`.

        Each shift is that of one band, which a tilt carries across the rows.
        """
        above, beside = (math.ceil(2 * sigma**2) for sigma in alignment.blur)
        windows, lit = self._sampled(
            alignment.model_copy(update={"blur": (0, 0)}),
            tuple(shift * alignment.slope for shift in shifts.tolist()),
            range(down.start - above, down.stop + above),
            range(along.start - beside, along.stop + beside),
        )
        if above:
            windows = _blur_matrix(len(down), above, alignment.blur[0]) @ windows
        if beside:
            windows = windows @ _blur_matrix(len(along), beside, alignment.blur[1]).T
        return (windows * lit[..., beside : beside + len(along)]).permute(1, 2, 0, 3).flatten(2)


def _sampled(
    masks: Tensor, corners: Tensor, alignment: Alignment, drifts: tuple[float, ...], down: range, along: range
) -> tuple[Tensor, Tensor]:
    """The moved masks, `(drifts, patches, down, along)`, and 1 in the columns that lie within the scene."""
    height, width = masks.shape[1:]
    rows = corners[:, 0, None, None] + torch.arange(down.start, down.stop)[:, None]
    columns = corners[:, 1, None, None] + torch.arange(along.start, along.stop)
    # Past the scene's edge the blur sees that edge again, and no light comes from there.
    rows, inside = rows.clamp(0, height - 1), columns.clamp(0, width - 1)
    windows = [
        alignment.sample(mask.expand(len(corners), 1, -1, -1), rows - drift, inside).movedim(1, 0)
        for mask, drift in zip(masks.expand(len(drifts), -1, -1), drifts, strict=True)
    ]
    return torch.cat(windows) if windows[1:] else windows[0], (inside == columns).float()


@lru_cache(64)
def _blur_matrix(length: int, margin: int, sigma: float) -> Tensor:
    """Blurs a line and drops its margins. On short lines, that is faster than the blur's own passes."""
    return blurred(torch.eye(length + 2 * margin), (sigma, 0))[margin:-margin]
