"""The public names' docstrings are whole, and their examples run."""

import doctest
import inspect
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch

import cassikit as ck

ROOT = Path(__file__).parents[1]
WITH_EXAMPLES = [
    ".".join(path.relative_to(folder).with_suffix("").parts).removesuffix(".__init__")
    for folder in (ROOT, ROOT / "plugins")
    for path in sorted(folder.glob("cassikit*/**/*.py"))
    if ">>> " in path.read_text("utf-8")
]


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_examples_run(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = doctest.testmod(import_module(module), extraglobs={"ck": ck, "np": np, "torch": torch})
    assert outcome.attempted and not outcome.failed


@pytest.mark.parametrize("name", [name for name in ck.__all__ if inspect.isfunction(getattr(ck, name))])
def test_a_public_function_describes_each_argument_and_its_result(name):
    function = getattr(ck, name)
    signature, text = inspect.signature(function), inspect.getdoc(function)
    assert [argument for argument in signature.parameters if f"\n    {argument}:" not in text] == []
    assert "Returns:" in text or signature.return_annotation is None or hasattr(function, "__wrapped__")
