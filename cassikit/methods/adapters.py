"""Other people's modules, as denoisers and as end-to-end networks."""

from typing import Any

import torch
from torch import Tensor, nn

from cassikit.layers.resampling import pad_to_multiple
from cassikit.operators.base import Operator
from cassikit.plugin.constructors import parameters_of
from cassikit.plugin.interfaces import Denoiser, Reconstructor

#: A denoiser may need its sides to be a multiple of up to this.
LARGEST_MULTIPLE = 64


class PlainDenoiser(Denoiser):
    """Adapts a module from cube to cube. It is given the noise level if `forward` has a `sigma`.

    A U-net may need sides that it can halve several times. A trial finds how often, and cubes are padded.
    """

    def __init__(self, module: nn.Module, channels: int) -> None:
        super().__init__()
        self.module, self.multiple = module, 1
        self.takes_sigma = "sigma" in parameters_of(module.forward)
        if (weight := next(module.parameters(), None)) is not None:
            multiples = (2**power for power in range(LARGEST_MULTIPLE.bit_length()))
            self.multiple = next((m for m in multiples if self._takes(m, channels, weight.device)), 1)

    def forward(self, cube: Tensor, sigma: Tensor | None = None, state: Any = None) -> tuple[Tensor, Any]:
        padded = pad_to_multiple(cube, self.multiple)
        denoised = self.module(padded, sigma=sigma) if self.takes_sigma else self.module(padded)
        return denoised if padded is cube else denoised[..., : cube.shape[2], : cube.shape[3]], None

    @torch.no_grad()
    def _takes(self, multiple: int, channels: int, device: torch.device) -> bool:
        """Whether the module gives back the size of a cube whose sides are odd multiples of that number."""
        side = LARGEST_MULTIPLE + multiple % LARGEST_MULTIPLE
        cube, modes = torch.ones(1, channels, side, side, device=device), [m.training for m in self.modules()]
        try:
            return bool(self.eval()(cube, cube.new_tensor(0.1))[0].shape == cube.shape)
        except Exception:  # A module that fails at every size is left to fail where its error can be seen.
            return False
        finally:
            for module, mode in zip(self.modules(), modes, strict=True):
                module.training = mode


class PlainReconstructor(Reconstructor):
    """Adapts a module from `(y, operator)` to a cube."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, y: Tensor, operator: Operator) -> Tensor:
        return self.module(y, operator)
