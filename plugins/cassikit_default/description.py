"""What the denoiser is told of the camera and the lamp."""

import math

import torch
from torch import Tensor

import cassikit as ck
from cassikit.layers import constants, is_pixelwise, is_side
from cassikit_default.basis import Basis, geometry

#: The cosines that describe where in the spectrum the light is.
SHAPES = 7
FACTS = 4 + 4 + SHAPES + 1


def describe(operator: ck.Operator, basis: Basis) -> Tensor:
    """`FACTS` numbers, which are all 0 for the field's usual camera under flat light."""
    cameras = [camera for _, camera in operator.measurements(basis.lamp.new_empty(0, *operator.frame_shape))]
    sides = sum(map(is_side, cameras[1:]))
    kind = [math.log(len(cameras) - sides), min(sides, 1), min(sides, 3) // 2, is_pixelwise(cameras[0])]
    gain = sensitivity(operator)
    light = basis.light * gain / (basis.light * gain).mean()
    shape = light @ basis.first_cosines(SHAPES)[:, 1:] / len(light)
    peaks = torch.stack([light.square().mean(), gain.square().mean()]).log()
    return torch.cat([constants([*geometry(operator), *kind], light), shape, peaks])


def sensitivity(operator: ck.Operator) -> Tensor:
    """The first exposure's gain in each band, with a mean of 1."""
    _, camera = operator.measurements(operator.mask.new_empty(0, *operator.frame_shape))[0]
    if camera.gain is None:
        return operator.mask.new_ones(operator.bands)
    gain = camera.gain.detach().abs() + 1e-20
    return gain / gain.mean()


def overlap(operator: ck.Operator) -> float:
    """About the share of the bands that meet on one pixel. A narrow scene's frame is that much dimmer."""
    _, camera = operator.measurements(operator.mask.new_empty(0, *operator.frame_shape))[0]
    width, length = camera.upright().scene_shape[1], camera.upright().frame_shape[1]
    return min(1.0, max(width / max(length - width, 1), 1 / operator.bands))
