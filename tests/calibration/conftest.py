import numpy as np
import pytest
from scipy import ndimage

import cassikit as ck
from cassikit.data.generated import generate_scene


@pytest.fixture(scope="session")
def camera():
    return ck.Camera(ck.generate_mask(128, 128))


@pytest.fixture(scope="session")
def scene(camera):
    return generate_scene(128, 128, camera.wavelengths, 1).transpose(1, 2, 0)


NM = np.arange(447.0, 654)
LAMPS = {
    "warm": (NM - 380) / 270,
    "lines": 0.1 + sum(np.exp(-0.5 * ((NM - line) / 2.5) ** 2) for line in (487, 546, 611)),
}
TURNS = {
    "right": lambda image: image,
    "left": lambda image: image[:, ::-1],
    "down": lambda image: image.swapaxes(0, 1),
    "up": lambda image: image.swapaxes(0, 1)[::-1],
}


def bell(centre, width):
    return np.exp(-0.5 * ((NM - centre) / width) ** 2)


class Rig:
    """A prism camera in Fourier optics on a 1 nm grid, with nothing of cassikit's. It sees four paints."""

    SIDE, SENSOR, CORNER, DARK = 72, (92, 152), (10, 12), 100
    LINES = (473, 532, 633)
    PAINTS = np.array(
        [0.1 + 0.7 * bell(620, 45), 0.1 + 0.5 * bell(540, 40), 0.1 + 0.6 * bell(460, 45), NM / 1300]
    )
    CURVES = np.array([bell(600, 32), bell(545, 38), bell(470, 30)])

    def __init__(self, lamp="warm", tilt=0.6, direction="right", seed=0):
        self.rng, self.tilt, self.turn = np.random.default_rng(seed), tilt, TURNS[direction]
        self.lamp = LAMPS[lamp] * 5000 / LAMPS[lamp].sum()
        self.design = self.rng.random((self.SIDE // 2,) * 2) < 0.5
        self.mask = np.kron(self.design, np.ones((2, 2)))
        # The lamp is uneven, and the lasers are not.
        down, right = np.mgrid[-1 : 1 : self.SIDE * 1j, -1 : 1 : self.SIDE * 1j]
        self.shading = 1 - 0.15 * down**2 + 0.1 * right
        self.labels = ndimage.gaussian_filter(
            np.random.default_rng(1).random((4, *down.shape)), (0, 9, 9)
        ).argmax(0)
        lit = ndimage.gaussian_filter(np.random.default_rng(2).random(down.shape), 4) > 0.5
        self.maps = np.eye(4)[self.labels].transpose(2, 0, 1) * (0.4 + 0.6 * lit)
        self.knock = (0, 0)

    @staticmethod
    def shift(nm):
        return 54 * (450.0**-2 - np.asarray(nm, float) ** -2) / (450.0**-2 - 650.0**-2)

    def expose(self, planes, spectra, noise=True):
        rows, columns = map(np.fft.fftfreq, self.SENSOR)
        down = self.CORNER[0] + self.knock[0] - self.shift(NM) * np.tan(np.radians(self.tilt))
        right = self.CORNER[1] + self.knock[1] + self.shift(NM)
        waves = np.exp(-2j * np.pi * np.outer(rows, down)), np.exp(-2j * np.pi * np.outer(right, columns))
        total = sum(
            np.fft.fft2(plane * self.mask, self.SENSOR) * ((waves[0] * spectrum) @ waves[1])
            for plane, spectrum in zip(planes, spectra, strict=True)
        )
        light = np.fft.ifft2(ndimage.fourier_gaussian(total, 0.7)).real.clip(0)
        return self.turn(self.DARK + (self.rng.poisson(8 * light) / 8 if noise else light)).astype("f4")

    def laser(self, nm):
        return self.expose([1], [3000 * (nm == NM)])

    def white(self, reflectance=1):
        return self.expose([self.shading], [self.lamp * reflectance])

    def frame(self):
        return self.expose(self.maps * self.shading, self.PAINTS * self.lamp)

    def seen(self, spectra):
        """The scene through the optics' blur, with these values for each paint."""
        return self.turn(ndimage.gaussian_filter(np.tensordot(self.maps, spectra, (0, 0)), (0.7, 0.7, 0)))

    def truth(self, wavelengths):
        return self.seen(np.array([np.interp(wavelengths, NM, paint) for paint in self.PAINTS]))

    def side(self):
        return self.seen(self.PAINTS @ (self.CURVES * self.lamp).T)

    def camera(self, lines=LINES, **options):
        lasers = [self.laser(line) for line in lines]
        options = {"dark": np.full_like(lasers[0], self.DARK), "wavelengths": "450:650"} | options
        return ck.camera_from_laser(lasers, lines, **options)


@pytest.fixture(scope="session")
def rig():
    """The class, for a test to build its own."""
    return Rig
