"""A denoiser in 20 lines: train it inside the paper's framework, and score it beside GAP-TV."""

from torch import nn

import cassikit as ck


class TwoLayers(nn.Module):
    def __init__(self, channels, *, width: int = 32):
        super().__init__()
        self.first = nn.Conv2d(channels, width, 3, padding=1)
        self.second = nn.Conv2d(width, channels, 3, padding=1)

    def forward(self, cube):
        return cube + 0.1 * self.second(self.first(cube).relu())


trained = ck.train(framework="pgduf", denoiser=TwoLayers, stages=3, steps=20, out="two-layers")
for row in ck.bench([trained.method, "gap-tv"], scenes=1, binning=2).results:
    print(f"{row.label}: {row.psnr:.1f} dB")
