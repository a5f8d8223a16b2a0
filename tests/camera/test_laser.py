import numpy as np
import pytest

import cassikit as ck
from cassikit.camera.capture import read_capture

MASK = ck.generate_mask(40, 48, leak=0, unevenness=0)
GEOMETRY = {"bands": 5, "step": 3, "wavelengths": "450:650"}


def sensor_image(band, heading):
    """The mask as one band shows it on an 80×90 sensor."""
    image = np.zeros((80, 90), np.float32)
    top, left = 20 + 3 * band * heading[0], 22 + 3 * band * heading[1]
    image[top : top + 40, left : left + 48] = MASK
    return image


@pytest.mark.parametrize(
    ("direction", "heading"), [("right", (0, 1)), ("left", (0, -1)), ("down", (1, 0)), ("up", (-1, 0))]
)
def test_raw_images_give_the_mask_and_its_place(direction, heading):
    rng = np.random.default_rng(0)
    dark, gain = rng.uniform(90, 110, (80, 90)), rng.uniform(0.8, 1.2, (80, 90))
    laser = dark + 3000 * gain * sensor_image(1, heading)
    camera = ck.camera_from_laser(
        laser, 500, dark=dark, flat=dark + 900 * gain, direction=direction, **GEOMETRY
    )
    np.testing.assert_allclose(camera.mask, MASK, atol=1e-4)

    spectrum = np.array([100, 300, 200, 500, 400])
    raw = dark + gain * sum(level * sensor_image(band, heading) for band, level in enumerate(spectrum))
    expected = ck.simulate(np.ones((40, 48, 1)) * spectrum, MASK, direction=direction, **GEOMETRY)
    np.testing.assert_allclose(read_capture(raw, camera).frame, expected * np.median(gain), atol=0.01)


def test_mistakes():
    laser = sensor_image(0, (0, 1))
    with pytest.raises(ck.CassiError, match="outside the camera's 450–650 nm"):
        ck.camera_from_laser(laser, 1064, **GEOMETRY)
    with pytest.raises(ck.CassiError, match="fall off the sensor"):
        ck.camera_from_laser(MASK, 600, **GEOMETRY)
    with pytest.raises(ck.CassiError, match="dark image is 2×2"):
        ck.camera_from_laser(laser, 500, dark=np.ones((2, 2)))
    with pytest.raises(ck.CassiError, match="swapped"):
        ck.camera_from_laser(laser, 500, dark=laser + 1)
