"""The patches' images, against whole frames from the camera's own operator."""

from dataclasses import replace

import pytest
import torch

import cassikit as ck
from cassikit.calibration.geometry import start_search
from cassikit.calibration.patches import COLUMNS, ROWS
from cassikit.camera.capture import read_capture

MOVED = ck.Alignment(shift=(0.4, -1.2), rotation=0.5)


@pytest.mark.parametrize("margin", [0, 3])
@pytest.mark.parametrize(
    ("alignment", "step"),
    [
        (ck.Alignment(), 2),
        (MOVED, 1.5),
        (MOVED.model_copy(update={"blur": (0.9, 0.4)}), 2),
        (ck.Alignment(shift=(0.3, 0), tilt=-0.5), 2),
    ],
)
def test_each_spectrum_lights_a_patch_as_it_lights_the_frame(alignment, step, margin):
    camera = ck.Camera(ck.generate_mask(72, 96), (450, 480, 510, 540, 570, 600, 630, 660), step)
    camera = replace(camera, mask=camera.mask / camera.mask.max(), alignment=alignment)
    operator = camera.operator()
    search = start_search([read_capture(operator(torch.ones(1, 8, 72, 96))[0].numpy(), camera)], camera)
    patches = search.patches
    frames = operator(patches.spectra[:, :, None, None].expand(-1, -1, 72, 96).contiguous())
    compared = 0
    for (top, left), found in zip(
        patches.corners.tolist(), patches.images(search.start, margin), strict=True
    ):
        bottom, right = top + ROWS + margin, left + COLUMNS + patches.lag + margin
        # At the scene's edge, a blur of several passes differs slightly.
        if top > margin and bottom < 72 and left >= 16 + margin and right < 94:
            expected = frames[:, top - margin : bottom, left - margin : right]
            assert (found - expected).abs().max() < 1e-4
            compared += 1
    assert compared >= 6
