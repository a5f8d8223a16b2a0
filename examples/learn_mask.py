"""Learn a mask by gradient descent, through the camera and the reconstruction."""

import numpy as np
import torch

import cassikit as ck
from cassikit.metrics import psnr

SIDE, BANDS = 32, 8
wavelengths = np.linspace(450, 650, BANDS)
scenes = torch.from_numpy(np.stack([ck.generate_scene(SIDE, SIDE, wavelengths, seed) for seed in range(36)]))
training, held_out = scenes[:32], scenes[32:]
method = ck.build(framework="gap", denoiser="tv", stages=5)  # A trained network would do as well.

torch.manual_seed(0)
logits = torch.randn(SIDE, SIDE, requires_grad=True)
optimiser = torch.optim.Adam([logits], lr=0.3)


def round_trip(cubes):
    operator = ck.SingleDisperser(logits.sigmoid(), BANDS, step=1)
    return method(operator(cubes), operator)


def report(title):
    with torch.no_grad():
        print(f"{title}: {np.mean(list(map(psnr, round_trip(held_out), held_out, strict=True))):.1f} dB")


report("random mask")
for _ in range(30):
    cubes = training[torch.randint(len(training), (4,))]
    optimiser.zero_grad()
    (round_trip(cubes) - cubes).square().mean().backward()
    optimiser.step()
report("learned mask")
ck.write("learned_mask.npy", logits.detach().sigmoid())
