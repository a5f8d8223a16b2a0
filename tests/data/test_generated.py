import subprocess
import sys

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cassikit.data.generated import generate_scene
from cassikit.data.spectra import resampling_matrix
from cassikit.operators.wavelengths import FIELD_WAVELENGTHS


@given(
    st.integers(1, 70),
    st.integers(1, 70),
    st.lists(st.floats(300, 2000), min_size=1, max_size=5),
    st.integers(0),
)
def test_any_size_and_wavelengths_give_a_lit_cube_within_range(height, width, wavelengths, seed):
    cube = generate_scene(height, width, wavelengths, seed)
    assert cube.shape == (len(wavelengths), height, width) and cube.dtype == np.float32
    assert cube.min() >= 0 and 0 < cube.max() <= 1


def test_a_seed_is_one_scene_at_any_wavelengths():
    cube = generate_scene(40, 50, [450, 500, 600], 3)
    np.testing.assert_allclose(generate_scene(40, 50, [500], 3)[0], cube[1], atol=1e-6)
    assert np.abs(generate_scene(40, 50, [500], 4)[0] - cube[1]).mean() > 0.01


def test_scenes_have_edges_smooth_parts_and_varied_smooth_spectra():
    cubes = np.concatenate([generate_scene(128, 128, FIELD_WAVELENGTHS, seed) for seed in range(4)], 1)
    slopes = np.abs(np.diff(cubes, axis=2))
    assert np.quantile(slopes, 0.999) > 15 * np.median(slopes)
    strengths = np.linalg.svd(cubes.reshape(28, -1), compute_uv=False)
    assert strengths[4] > 0.01 * strengths[0] > strengths[12]


@given(
    st.lists(st.integers(400, 700), min_size=1, max_size=8, unique=True),
    st.lists(st.floats(350, 750), min_size=1),
)
def test_resampling_is_linear_interpolation_in_any_order(source, target):
    expected = np.interp(target, sorted(source), np.sin(sorted(source)))
    np.testing.assert_allclose(resampling_matrix(source, target) @ np.sin(source), expected, atol=1e-6)


def test_loading_the_spectra_changes_no_setting_of_numpy():
    code = (
        "import numpy, cassikit.data.spectra as s; before = numpy.get_printoptions(); "
        "s.reflectances(); print(before == numpy.get_printoptions())"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "True\n"
