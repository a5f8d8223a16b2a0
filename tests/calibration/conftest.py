import pytest

import cassikit as ck
from cassikit.data.generated import generate_scene


@pytest.fixture(scope="session")
def camera():
    return ck.Camera(ck.generate_mask(128, 128))


@pytest.fixture(scope="session")
def scene(camera):
    return generate_scene(128, 128, camera.wavelengths, 1).transpose(1, 2, 0)
