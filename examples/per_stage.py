"""Different denoisers per stage: a factory that names `stage` is told which one it is making."""

from torch import nn

import cassikit as ck


class Blur(nn.Module):
    def forward(self, cube):
        return nn.functional.avg_pool2d(cube, 3, 1, 1, count_include_pad=False)


def blur_then_tv(channels, stage, *, switch: int = 10):
    return Blur() if stage < switch else ck.get_registry().get("denoiser", "tv")()


methods = [
    ck.build(framework="gap", denoiser=blur_then_tv, stages=40, options={"name": name, "switch": switch})
    for name, switch in (("blur alone", 40), ("blur, then tv", 10))
]
for row in ck.bench(methods, scenes=1, binning=2).results:
    print(f"{row.label}: {row.psnr:.1f} dB")
