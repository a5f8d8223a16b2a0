"""A new framework: projections with Nesterov's momentum, round any denoiser."""

from torch import nn

import cassikit as ck


class Momentum(ck.Framework):
    def __init__(self, make_denoiser, bands, stages, *, momentum: float = 0.9, sigma: float = 0.05):
        super().__init__()
        self.denoisers = nn.ModuleList(make_denoiser(bands, stage) for stage in range(stages))
        self.momentum, self.sigma = momentum, sigma

    def forward(self, y, operator):
        solve = operator.solver(0.01)  # Applies (A Aᵀ + 0.01 I)⁻¹.
        cube = previous = operator.adjoint(solve(y))
        state = None
        for denoiser in self.denoisers:
            ahead = cube + self.momentum * (cube - previous)
            projected = ahead + operator.adjoint(solve(y - operator(ahead)))
            previous, (cube, state) = cube, denoiser(projected, y.new_tensor(self.sigma), state)
        return cube


methods = [
    ck.build(framework=Momentum, denoiser="tv", stages=30, options={"name": name, "momentum": momentum})
    for name, momentum in (("without momentum", 0), ("with momentum", 0.9))
]
for row in ck.bench(methods, scenes=1, binning=2).results:
    print(f"{row.label}: {row.psnr:.1f} dB")
