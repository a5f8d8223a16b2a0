"""The project as it is installed outside the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]
# Plain torch, since a new copy would first compile its kernels.
MAIN_JOB = """
import sys
import cassikit as ck
from cassikit.cli.app import main

weights = [ck.get_registry().get("weights", name) for name in ("default", "pgdudst")]
assert all(str(file).startswith(sys.argv[1]) for file in (ck.__file__, *weights))
sys.argv[1:] = "bench --framework pgduf --denoiser dst --scenes 1 --bin 4 --out report --json".split()
with ck.kernels.disabled():
    main()
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, "--wheel-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def repository(folder):
    run("git", "init", "--bare", folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", f"--git-dir={folder}"]
    run(*git, f"--work-tree={ROOT}", "add", "--all", cwd=ROOT)
    run(*git, f"--work-tree={ROOT}", "commit", "--no-gpg-sign", "--no-verify", "--message", "Test", cwd=ROOT)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [wheel, repository])
@pytest.mark.slow
def test_an_install_runs_the_main_job_on_its_own_weights(source, tmp_path):
    site = tmp_path / "site"
    run(sys.executable, "-m", "pip", "install", *OFFLINE, "--target", site, source(tmp_path / "source"))
    assert (site / "cassikit/py.typed").exists() and (site / "cassikit/__init__.pyi").exists()
    assert (site / "cassikit/pictures/templates/viewer/main.js").exists()
    assert (site / "cassikit/training/fast.toml").exists()
    assert all(path.name == "bin" or path.name.startswith("cassikit") for path in site.iterdir())
    environment = os.environ | {"PYTHONPATH": str(site)}
    (row,) = json.loads(run(sys.executable, "-c", MAIN_JOB, site, cwd=tmp_path, env=environment))["results"]
    assert row["method"] == "pgdudst" and row["psnr"] > 26
    assert (tmp_path / "report/report.html").exists()
