"""The commands and code on the pages about benchmarks, data, plugins, operators and other tools."""

import pytest

from cassikit.benchmark.experiment import Experiment


@pytest.mark.parametrize(("page", "count"), [("bench", 2), ("baselines", 1), ("plugins", 1)])
def test_the_opening_commands_run(cli, blocks, commands, page, count):
    for words in commands("".join(blocks(page, "sh")[:count])):
        result = cli(*words, *["--scenes", 1, "--bin", 8] * (words[0] == "bench"))
        assert result.status == 0, result.err


@pytest.mark.parametrize("page", ["bench", "calibration", "data", "interop", "paper", "plugins", "results"])
def test_commands_that_install_fetch_or_take_minutes_name_real_flags(cli, blocks, commands, page):
    """Their own tests run them, on small inputs and a local server."""
    for words in commands("".join(blocks(page, "sh"))):
        result = cli(*words, "--help")
        assert result.status == 0, result.err


@pytest.mark.parametrize("page", ["bench", "checkpoints", "interop", "operators", "plugins"])
def test_the_code_runs(blocks, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (code,) = blocks(page, "python")
    exec(code, {"__name__": "__main__"})


def test_the_experiment_is_valid(blocks, tmp_path):
    (path := tmp_path / "experiment.toml").write_text(*blocks("bench", "toml"))
    assert [variant.label for variant in Experiment.read(path, {}).lineup()] == [
        "gap-tv",
        "whole",
        "no dense block",
    ]
