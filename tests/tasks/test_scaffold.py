import json
import subprocess
import sys
from pathlib import Path

import pytest

import cassikit as ck


@pytest.mark.slow
def test_a_new_plugin_installs_passes_its_test_trains_and_is_scored(cli, tmp_path, monkeypatch, request):
    assert cli("plugin", "new", "my-net").out.strip() == "cassikit-my-net"
    install = ["pip", "install", "--no-deps", "--no-index", "--no-build-isolation", "--target", "site"]
    subprocess.run([sys.executable, "-m", *install, "./cassikit-my-net"], check=True, capture_output=True)
    monkeypatch.syspath_prepend(tmp_path / "site")
    ck.get_registry.cache_clear()
    request.addfinalizer(ck.get_registry.cache_clear)

    listed = json.loads(cli("list", "--json").out)["denoisers"][-1]
    assert (listed["name"], listed["plugin"], listed["options"]) == (
        "my-net",
        "my-net",
        {"width": 32, "depth": 3},
    )
    assert cli("plugin", "check", "my-net").status == 0
    assert pytest.main(["-q", "-p", "no:cacheprovider", "--import-mode=importlib", "cassikit-my-net"]) == 0

    small = ("--bands", 4, "--scenes", 1, "--bin", 8)
    assert (
        "greater than 0"
        in cli("bench", "--denoiser", "my-net", "--untrained", "--set", "width=0", *small).err
    )
    assert "cassikit train --denoiser my-net" in cli("bench", "--denoiser", "my-net", *small).err
    assert cli("train", "--denoiser", "my-net", "--bands", 4, "--steps", 2, "--out", "run").status == 0
    result = cli("bench", "--denoiser", "my-net", "--weights", "run", "--method", "gap-tv", *small, "--json")
    rows = {row["method"]: row for row in json.loads(result.out)["results"]}
    assert rows.keys() == {"gap-tv", "my-net"} and rows["my-net"]["psnr"] > 5


@pytest.mark.parametrize("name", ["../up", "two words", "9lives", 'a"b', "dst", "GAP_TV", "core", "mine"])
def test_bad_and_taken_names_are_refused_and_nothing_is_touched(cli, name):
    Path("cassikit-mine").mkdir()
    assert cli("plugin", "new", name).status == 1
    assert [path.name for path in Path().rglob("*")] == ["cassikit-mine"]
