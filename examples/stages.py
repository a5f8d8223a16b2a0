"""Look at each stage's output, through a forward hook on the denoisers."""

import torch

import cassikit as ck
from cassikit.metrics import psnr

operator = ck.SingleDisperser(ck.generate_mask(128, 128))
truth = torch.from_numpy(ck.generate_scene(128, 128, operator.wavelengths))
# With fixed scaling, the stages work in the cube's own units.
method = ck.load("gap-tv", options={"scaling": "fixed"})

outputs = []
for module in method.modules():
    if isinstance(module, ck.Denoiser):
        module.register_forward_hook(lambda module, inputs, result: outputs.append(result[0][0].clone()))
with torch.no_grad():
    method(operator(truth[None]), operator)

shown = {f"stage {stage}": outputs[stage - 1] for stage in (1, len(outputs) // 4, len(outputs))}
for title, cube in shown.items():
    print(f"{title}: {psnr(cube, truth):.1f} dB")
ck.view({title: cube.permute(1, 2, 0) for title, cube in shown.items()}, "stages.html")
