"""The interfaces of denoisers, frameworks and end-to-end networks.

A component's keyword-only constructor arguments are its spec fields: their annotations validate a
spec, and their defaults fill it in.
"""

import inspect
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Protocol

from torch import Tensor, nn

from cassikit.operators.base import Operator


class Denoiser(nn.Module):
    """A denoiser that passes state from stage to stage. Its constructor takes the channel count.

    One that needs no state can be a plain `nn.Module` from cube to cube instead.
    """

    def forward(self, cube: Tensor, sigma: Tensor | None = None, state: Any = None) -> tuple[Tensor, Any]:
        """Return the denoised `(N, C, H, W)` cube, and the state that the next stage's call receives.

        `sigma` is the noise level, broadcastable to `(N, 1, 1, 1)`, if the framework has one. `state`
        is `None` in the first stage.
        """
        raise NotImplementedError


class PlainDenoiser(Denoiser):
    """Adapts a module from cube to cube. It is given the noise level if `forward` has a `sigma`."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        self.takes_sigma = "sigma" in inspect.signature(module.forward).parameters

    def forward(self, cube: Tensor, sigma: Tensor | None = None, state: Any = None) -> tuple[Tensor, Any]:
        return self.module(cube, sigma=sigma) if self.takes_sigma else self.module(cube), None


class MakeDenoiser(Protocol):
    """Makes a new denoiser for cubes with so many channels, to be used from this stage (0 is first)."""

    def __call__(self, channels: int, stage: int = 0) -> Denoiser: ...


class Reconstructor(nn.Module):
    """A module from `(y, operator)` to a cube. An end-to-end network's constructor takes the band count.

    `Method` calls it with longer wavelengths moving right and cubes running from about 0 to 1.
    """

    #: Whether one instance serves any band count.
    any_bands: ClassVar[bool] = False
    #: False if the mask is learned into the weights, which then serve that one camera.
    reads_mask: ClassVar[bool] = True
    #: Whether all stages run the same weights, so that the `fast` recipe may begin with the first few.
    shares_stages: ClassVar[bool] = False
    #: The spec fields that the `fast` recipe sets when it trains from scratch, unless the user has.
    fast_options: ClassVar[Mapping[str, Any]] = {}
    #: Whether bf16 convolutions cost it under 0.02 dB, so that `--precision auto` may use them.
    suits_bf16: ClassVar[bool] = False
    #: The working memory of one reconstruction, per pixel and band. It decides the size of tiles.
    bytes_per_voxel: ClassVar[int] = 160

    def forward(self, y: Tensor, operator: Operator) -> Tensor:
        """The cube. Override either this or `iterates`."""
        return deque(self.iterates(y, operator), maxlen=1)[0]

    def iterates(self, y: Tensor, operator: Operator) -> Iterator[Tensor]:
        """The cube after each stage. The `fast` recipe learns from all of them."""
        yield self(y, operator)

    def misfit(self, operator: Operator) -> str | None:
        """Why this module cannot run on that camera, as a clause such as "it needs step 2"; else `None`."""
        return None


class Framework(Reconstructor):
    """An iteration round a denoiser. Its constructor takes `(make_denoiser, bands, stages)`."""

    default_stages: ClassVar[int] = 9
