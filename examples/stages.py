"""Look at each stage's output."""

import torch

import cassikit as ck
from cassikit.metrics import psnr

operator = ck.SingleDisperser(ck.generate_mask(128, 128))
truth = torch.from_numpy(ck.generate_scene(128, 128, operator.wavelengths))
with torch.no_grad():
    stages = ck.load("default")(operator(truth[None]), operator, every_stage=True)

shown = {f"stage {number}": cubes[0] for number, cubes in enumerate(stages, 1)}
for title, cube in shown.items():
    print(f"{title}: {psnr(cube, truth):.1f} dB")
ck.view({title: cube.permute(1, 2, 0) for title, cube in shown.items()}, "stages.html")
