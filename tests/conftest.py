import logging
import os
import socket
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from hypothesis import settings

from cassikit.cli.app import main
from cassikit.registry import get_registry

settings.register_profile("cassikit", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("cassikit")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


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


@pytest.fixture
def registry():
    """A fresh registry of the installed plugins, which a test may add to."""
    get_registry.cache_clear()
    yield get_registry()
    get_registry.cache_clear()
