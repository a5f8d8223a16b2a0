import logging
import os
import re
import shlex
import socket
import subprocess
import sys
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from hypothesis import settings

from cassikit.cli.app import main
from cassikit.data.generated import generate_scene
from cassikit.plugin.registry import get_registry

settings.register_profile("cassikit", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("cassikit")

_painted = lru_cache(100)(generate_scene)


def _kept_scene(height, width, wavelengths, seed):
    return _painted(height, width, tuple(wavelengths), seed).copy()


def pytest_configure(config):
    # The workers share the cores, so each takes one thread. Where a test asks for more, they must not spin.
    if config.getoption("numprocesses"):
        os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _generated_scenes_are_kept(monkeypatch):
    """Every training run paints the same scenes, which takes longer than a test's few steps."""
    monkeypatch.setattr("cassikit.training.data.generate_scene", _kept_scene)


@pytest.fixture
def two_threads():
    """The kernels then split their work, as they do for users."""
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def data():
    """The folder of real scenes, masks and captures."""
    if not (folder := os.environ.get("CASSIKIT_TEST_DATA")):
        pytest.skip("CASSIKIT_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture
def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def blocks():
    """The fenced blocks of a page of the manual, as `(language, text)`, or one language's texts."""

    def read(page, language=None):
        text = (Path(__file__).parents[1] / f"docs/{page}.md").read_text("utf-8")
        found = re.findall(r"^```(\w+)\n(.*?)^```", text, re.M | re.S)
        return [text for kind, text in found if kind == language] if language else found

    return read


@pytest.fixture
def commands():
    """The arguments of each cassikit command in a block."""
    return lambda block: [
        shlex.split(line)[1:] for line in block.splitlines() if line.startswith("cassikit ")
    ]


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command in this process, in a scratch folder. Anything but a clean exit fails the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.getLogger("cassikit"), "handlers", [])

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["cassikit", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        if isinstance(stop.value.code, str):
            return Result(1, out, err + stop.value.code)
        return Result(stop.value.code or 0, out, err)

    return run


# A limit on the size of files cuts a write short for real, and its signal times the other two faults.
FAULTY = """
import os, resource, signal, sys
from cassikit.cli.app import main

fault, after, prelude, *sys.argv[1:] = sys.argv[1:]
exec(prelude)

def strike(*_):
    resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
    signal.raise_signal(signal.Signals[fault])

def arm(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith(after):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, -1))

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGXFSZ, strike if fault.startswith("SIG") else signal.SIG_IGN)
sys.addaudithook(arm) if after else arm("os.rename", ["", ""])
main()
"""


@pytest.fixture(params=["SIGINT", "SIGKILL", "full disk"])
def interrupt(request):
    """Runs a command, and stops it in the middle of its first write after the file `after` is finished."""
    if sys.platform != "linux":
        pytest.skip("limits the size of files")

    def run(*arguments, after="", prelude=""):
        command = [sys.executable, "-B", "-c", FAULTY, request.param, after, prelude, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == {"SIGINT": 130, "SIGKILL": -9, "full disk": 1}[request.param], done.stderr
        assert "Traceback" not in done.stderr
        assert "Cannot write" in done.stderr or request.param != "full disk"

    return run


@pytest.fixture
def registry():
    """A fresh registry of the installed plugins, which a test may add to."""
    get_registry.cache_clear()
    yield get_registry()
    get_registry.cache_clear()
