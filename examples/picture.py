"""The README's picture: a frame, two reconstructions and a spectrum.

python examples/picture.py [SCENE]

SCENE is one of CAVE's folders. Without it, a scene is generated.
"""

import sys
from pathlib import Path

import torch
from matplotlib.figure import Figure

import cassikit as ck
from cassikit.data.folder import find_scenes
from cassikit.metrics import psnr
from cassikit.pictures.colour import to_srgb

camera = ck.Camera(ck.generate_mask(256, 256))
if sys.argv[1:]:
    truth = find_scenes(Path(sys.argv[1]))[0].load(camera.wavelengths, 2).transpose(1, 2, 0)
else:
    truth = ck.generate_scene(256, 256, camera.wavelengths, seed=3).transpose(1, 2, 0)
frame, (row, column) = ck.simulate(truth, camera=camera), (190, 178)

figure = Figure(figsize=(12, 3.1), layout="constrained")
left, *middle, right = figure.subplots(1, 4, width_ratios=[310, 256, 256, 270])
left.imshow(frame, cmap="gray")
left.set(title="One coded frame", xticks=[], yticks=[])
right.plot(camera.wavelengths, truth[row, column], "k--", label="truth")
for method, axes in zip(("gap-tv", "default"), middle, strict=True):
    cube = ck.reconstruct(frame, camera=camera, method=method)
    score = f"{method}: {psnr(*(torch.tensor(c).permute(2, 0, 1) for c in (cube, truth))):.1f} dB"
    print(score)
    axes.imshow(to_srgb(cube, camera.wavelengths))
    axes.plot(column, row, "o", color="white", fillstyle="none")
    axes.set(title=score, xticks=[], yticks=[])
    right.plot(camera.wavelengths, cube[row, column], label=method)
right.set(title="The spectrum at the ring", xlabel="wavelength, nm", ylim=(0, None))
right.legend(frameon=False)
figure.savefig("picture.png", dpi=90)
