"""The README's picture: a frame of a generated scene, its reconstruction, and a spectrum."""

import torch
from matplotlib.figure import Figure

import cassikit as ck
from cassikit.metrics import psnr
from cassikit.pictures.colour import to_srgb

camera = ck.Camera(ck.generate_mask(256, 256))
truth = ck.generate_scene(256, 256, camera.wavelengths, seed=3).transpose(1, 2, 0)
frame = ck.simulate(truth, camera=camera)
cubes = {method: ck.reconstruct(frame, camera=camera, method=method) for method in ("gap-tv", "default")}

figure = Figure(figsize=(10, 3.1), layout="constrained")
left, middle, right = figure.subplots(1, 3, width_ratios=[310, 256, 300])
row, column = 50, 160
left.imshow(frame, cmap="gray")
middle.imshow(to_srgb(cubes["default"], camera.wavelengths))
middle.plot(column, row, "o", color="white", fillstyle="none")
right.plot(camera.wavelengths, truth[row, column], "k--", label="truth")
for method, cube in cubes.items():
    right.plot(camera.wavelengths, cube[row, column], label=method)
    print(f"{method}: {psnr(*(torch.tensor(c).permute(2, 0, 1) for c in (cube, truth))):.1f} dB")
left.set(title="One coded frame", xticks=[], yticks=[])
middle.set(title="The 28-band cube, in sRGB", xticks=[], yticks=[])
right.set(title="The spectrum at the ring", xlabel="wavelength, nm", ylim=(0, None))
right.legend(frameon=False)
figure.savefig("picture.png", dpi=90)
