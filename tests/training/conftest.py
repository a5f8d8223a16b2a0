import pytest

import cassikit as ck
from cassikit.operators.wavelengths import default_wavelengths

TINY = {"framework.width": 8, "rank": 4, "widths": [8]}


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    root = tmp_path_factory.mktemp("scenes")
    for seed, name in enumerate(["train/a", "train/b", "train/c", "val/d", "val/e"]):
        ck.write(
            root / f"{name}.npy", ck.generate_scene(40, 48, default_wavelengths(8), seed).transpose(1, 2, 0)
        )
    return root


@pytest.fixture
def train(scenes, tmp_path):
    def run(method="default", **changes):
        usual = {"method": method, "stages": 2, "options": TINY, "bands": 8, "patch": 16, "steps": 6}
        folders = {"data": scenes / "train", "val": scenes / "val", "out": tmp_path / "run"}
        return ck.train(**usual | folders | {"precision": "fp32"} | changes)

    return run
