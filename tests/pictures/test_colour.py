import warnings

import numpy as np

from cassikit.operators.wavelengths import FIELD_WAVELENGTHS
from cassikit.pictures.colour import band_tints, to_srgb


def test_the_colour_checker_looks_as_colour_science_says():
    with np.printoptions(), warnings.catch_warnings(action="ignore"):
        import colour

        patches = list(colour.SDS_COLOURCHECKERS["ColorChecker N Ohta"].values())
        daylight = colour.SDS_ILLUMINANTS["D65"]
        xyz = np.array([colour.sd_to_XYZ(patch, illuminant=daylight) for patch in patches]) / 100
    cube = np.array([[patch.values for patch in patches]])
    ours = colour.sRGB_to_XYZ(to_srgb(cube, patches[0].wavelengths, white=1)[0] / 255)
    shown = colour.sRGB_to_XYZ(colour.XYZ_to_sRGB(xyz).clip(0, 1))
    differences = colour.delta_E(colour.XYZ_to_Lab(ours), colour.XYZ_to_Lab(shown))
    assert differences.mean() < 1 and differences.max() < 2.5  # About 2 is just noticeable.


def test_flat_spectra_are_grey_and_brightness_does_not_matter():
    assert (to_srgb(np.full((2, 2, 28), 0.2159), FIELD_WAVELENGTHS, white=1) == 128).all()
    cube = np.random.default_rng(0).random((8, 8, 28))
    np.testing.assert_array_equal(to_srgb(cube * 1024, FIELD_WAVELENGTHS), to_srgb(cube, FIELD_WAVELENGTHS))
    assert not to_srgb(cube * 0, FIELD_WAVELENGTHS).any()


def test_bands_run_from_blue_to_red_even_in_the_infrared():
    for wavelengths in ([440, 530, 690], [900, 1250, 1700]):
        assert band_tints(wavelengths).argmax(1).tolist() == [2, 1, 0]
        assert to_srgb(np.eye(3)[None], wavelengths)[0].argmax(1).tolist() == [2, 1, 0]
