"""A new operator: a coded camera whose sensor pixels each cover 2×2 pixels of the scene."""

import torch
import torch.nn.functional as F

import cassikit as ck
from cassikit.metrics import psnr
from cassikit.testing import operator_checks


class CoarseSensor(ck.Operator):
    @property
    def frame_shape(self):
        return tuple(-(-side // 2) for side in self.scene_shape)

    def disperse(self, cube):
        """From the scene's grid to the frame's."""
        summed = F.avg_pool2d(cube, 2, ceil_mode=True, divisor_override=1)
        return summed.expand(-1, self.bands, -1, -1)

    def align(self, planes):
        """The adjoint of `disperse`."""
        height, width = self.scene_shape
        return F.interpolate(planes, scale_factor=2)[..., :height, :width].expand(-1, self.bands, -1, -1)

    def forward(self, cube):
        return self.disperse(self.masks * cube).sum(1)

    def adjoint(self, frame):
        return self.masks * self.align(frame[:, None])

    def gram_diagonal(self, weights=None):
        """No two sensor pixels share a scene pixel, so each sums its own squared masks."""
        return self.disperse(self.masks.square() * (1 if weights is None else weights)).sum(1)


for check in operator_checks(CoarseSensor):
    check()

torch.manual_seed(0)
operator = CoarseSensor(torch.rand(4, 96, 96).round(), bands=4)
truth = torch.from_numpy(ck.generate_scene(96, 96, operator.wavelengths))[None]
y = operator(truth)
print(f"least norm: {psnr(operator.adjoint(operator.solve(y))[0], truth[0]):.1f} dB")
print(f"gap-tv: {psnr(ck.load('gap-tv')(y, operator)[0], truth[0]):.1f} dB")
