"""A second shot and an RGB side camera, built from the parts."""

import torch

import cassikit as ck
from cassikit.metrics import psnr

first, second = (ck.SingleDisperser(ck.generate_mask(48, 48, seed)) for seed in (0, 1))
nm = torch.tensor(first.wavelengths)
rgb = [
    ck.Operator(torch.ones(48, 48), gain=torch.exp(-(((nm - peak) / 45) ** 2))) for peak in (610, 540, 465)
]
cameras = {"one shot": first, "two shots": ck.Stack(first, second), "with RGB": ck.Stack(first, *rgb)}

truth = torch.from_numpy(ck.generate_scene(48, 48, first.wavelengths))[None]
run = ck.Runner(ck.load("gap-tv"))
for name, camera in cameras.items():
    print(f"{name}: {psnr(run(camera(truth), camera)[0], truth[0]):.1f} dB")
