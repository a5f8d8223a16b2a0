import numpy as np
import pytest
import torch
from torch import nn

import cassikit as ck
from cassikit.data.generated import generate_scene


class Tiny(ck.Reconstructor):
    """A normalised back-projection and one convolution, which can be told to go wrong."""

    def __init__(self, bands, *, kernel: int = 3, fault: str = "", ballast_mb: int = 0):
        super().__init__()
        self.conv = nn.Conv2d(bands, bands, kernel, padding="same", bias=False)
        self.fault, self.ballast_mb = fault, ballast_mb

    def forward(self, y, operator):
        if self.fault == "crash":
            raise RuntimeError("out of memory")
        if self.fault == "interrupt":
            raise KeyboardInterrupt
        ballast = torch.ones(self.ballast_mb * 250_000)
        cube = operator.adjoint(operator.solve(y, 0.1)) + 0 * sum(ballast.sum() for _ in range(10))
        return (cube + self.conv(cube)) * (torch.nan if self.fault == "nan" else 1)


@pytest.fixture
def tiny(tmp_path):
    """Registers the network `tiny`, and returns a function that builds one."""

    class Plugin:
        @ck.hookimpl
        def cassikit_networks(self):
            return {"tiny": Tiny}

    ck.get_registry().register(Plugin(), "test")
    (tmp_path / "tiny.toml").write_text('network = "tiny"')
    yield lambda name="tiny", **options: ck.build(
        ck.Spec(name=name, network="tiny"), bands=4, options=options
    )
    ck.get_registry.cache_clear()


@pytest.fixture
def make_scenes(tmp_path):
    def make(name, seeds, size=(24, 32)):
        for seed in seeds:
            cube = generate_scene(*size, np.linspace(450, 650, 4), seed)
            ck.write(tmp_path / name / f"scene{seed}.npy", cube.transpose(1, 2, 0))
        return tmp_path / name

    return make


@pytest.fixture
def scenes(make_scenes):
    """Three scenes of 24×32×4."""
    return make_scenes("scenes", [1, 2, 3])
