"""A standard deviation for each value of the cube."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

import cassikit as ck
from cassikit.layers import Conv, Unfold, full_precision
from cassikit_default.description import sensitivity
from cassikit_default.views import View

if TYPE_CHECKING:
    from cassikit_default.adaptive import State

#: The cosines over the bands that shape the logarithm of σ.
SHAPES = 5
#: σ over the mean absolute error. It is 1.25 for Gaussian errors, and 1.41 for Laplace ones.
RATIO = 1.33
#: The loss is small, so that it takes little part in clipping the gradients.
WEIGHT = 0.02


class Sigma(nn.Module):
    """Reads a stage's features, and sends no gradient back into them.

    Each value's σ has a part that is smooth over the bands, and a part in proportion to the value. Both
    follow the lamp, and grow where the camera is less sensitive, by powers that differ from pixel to pixel.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden, self.maps = Conv(width, 48, slope=0.1), Unfold(48, SHAPES + 3)
        self.maps.weight.data *= 0.1

    def forward(self, state: State, operator: ck.Operator, view: View) -> Tensor:
        basis, maps = state.basis, self.maps(self.hidden(state.features.detach()))
        maps = view.back(maps, operator.scene_shape).to(basis.matrix)
        with full_precision(maps):
            lights = torch.stack([basis.light, sensitivity(operator)], 1).clamp_min(1e-3).log()
            shapes = torch.cat([basis.first_cosines(SHAPES), lights / 2], 1)
            smooth = torch.einsum("bk,nkhw->nbhw", shapes, maps[:, 1:]) + lights[:, :1, None] / 2
            own = basis.cube(state.coefficients.detach()).abs() * maps[:, :1].clamp_max(5).exp()
            return 0.01 * smooth.clamp(-8, 6).exp() + 0.03 * own

    @staticmethod
    def loss(sigma: Tensor, cube: Tensor, truth: Tensor) -> Tensor:
        """The negative log-likelihood of Laplace errors, which a few large ones do not sway."""
        return WEIGHT * (RATIO * (cube.detach() - truth).abs() / sigma + sigma.log()).mean()
