"""A denoiser in 20 lines: train it inside the paper's framework, and score it."""

from torch import nn

import cassikit as ck


class TwoLayers(nn.Module):
    def __init__(self, channels, *, width: int = 32):
        super().__init__()
        self.first = nn.Conv2d(channels, width, 3, padding=1)
        self.second = nn.Conv2d(width, channels, 3, padding=1)

    def forward(self, cube):
        return cube + 0.1 * self.second(self.first(cube).relu())


parts = {"framework": "pgduf", "denoiser": TwoLayers, "stages": 3}
untrained, trained = ck.build(**parts), ck.train(**parts, steps=20, out="two-layers").method
before, after = ck.bench([untrained, trained], scenes=1, binning=2).results
print(f"untrained: {before.psnr:.1f} dB, trained: {after.psnr:.1f} dB")
