"""Kernels inside other people's programs: forks, read-only installs and upgrades."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cassikit import kernels


def run(script, folder, **environment):
    (folder / "script.py").write_text(script)
    command, environment = [sys.executable, "script.py"], os.environ | environment
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
    return done


FORKS = """
import multiprocessing
import torch
import torch.nn.functional as F
import cassikit as ck

torch.set_num_threads(2)
mask, cube = torch.rand(96, 96), torch.rand(1, 8, 96, 96)
operator = ck.SingleDisperser(mask, 8, 1)
operator(cube)

def error(_):
    expected = sum(F.pad(band, (b, 7 - b)) for b, band in enumerate(mask * cube[0]))
    return float((operator(cube) - expected).abs().max())

with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(error, [0]).get(40) < 1e-5
loader = torch.utils.data.DataLoader([0], collate_fn=error, num_workers=1, multiprocessing_context="fork")
assert max(loader) < 1e-5
assert error(0) < 1e-5 and torch.get_num_threads() == 2
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_forked_workers_run_an_operator(tmp_path):
    assert "did not compile" not in run(FORKS, tmp_path).stderr


PROBE = """
import torch
from cassikit.kernels.launch import kernel
from cassikit.kernels.constant import constant

@kernel
def fill(worker, out):
    out[0] = constant()

torch.set_num_threads(1)
fill(out := torch.zeros(1))
print(int(out))
"""


@pytest.fixture
def install(tmp_path):
    """A copy of the kernels alone, with a routine that returns this value."""
    folder = tmp_path / "cassikit/kernels"
    shutil.copytree(Path(kernels.__file__).parent, folder, ignore=shutil.ignore_patterns("__pycache__"))
    (folder.parent / "__init__.py").touch()
    source = "from cassikit.kernels.launch import routine\n@routine\ndef constant(): return {}"
    return lambda value: (folder / "constant.py").write_text(source.format(value))


@pytest.mark.slow
def test_a_change_to_another_file_is_compiled(install, tmp_path):
    for value in (1, 22):
        install(value)
        assert run(PROBE, tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache")).stdout == f"{value}\n"
    again = run(PROBE, tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache"), NUMBA_DEBUG_CACHE="1").stdout
    assert "data loaded" in again and "data saved" not in again


@pytest.mark.skipif(sys.platform != "linux", reason="moves the user's cache")
@pytest.mark.slow
def test_kernels_run_with_no_writable_cache(install, tmp_path):
    install(7)
    # A file in each folder's place stops root too.
    for blocked in ("__pycache__", "cassikit/kernels/__pycache__", "cache"):
        (tmp_path / blocked).touch()
    done = run(PROBE, tmp_path, NUMBA_CACHE_DIR="", XDG_CACHE_HOME=str(tmp_path / "cache"))
    assert done.stdout == "7\n"
    assert done.stderr.count("NUMBA_CACHE_DIR") == 1
