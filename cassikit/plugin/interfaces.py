"""The interfaces of denoisers, frameworks and end-to-end networks."""

from collections import deque
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, ClassVar, Protocol

from torch import Tensor, nn

from cassikit.operators.base import Operator


class Traits:
    """What any component may declare of itself, as class attributes.

    Attributes:
        default_stages: the stage count where none is asked for, or `None` if it has no stages.
        fast_options: the spec fields that the `fast` recipe sets when it trains from scratch.
        hosts_denoisers: whether a denoiser that is given alone, and has no spec, goes in this framework.
        replayable: whether a GPU may record its work once and replay it. It must then draw nothing at random
            in Python, and keep nothing from call to call. A subclass has to say so again.
    """

    default_stages: ClassVar[int | None] = None
    fast_options: ClassVar[Mapping[str, Any]] = {}
    hosts_denoisers: ClassVar[bool] = False
    replayable: ClassVar[bool] = False


class Denoiser(nn.Module, Traits):
    """A denoiser that passes state from stage to stage. Its constructor takes the channel count.

    One that needs no state can be a plain `nn.Module` from cube to cube instead.
    """

    def forward(self, cube: Tensor, sigma: Tensor | None = None, state: Any = None) -> tuple[Tensor, Any]:
        """Denoise.

        Args:
            cube: `(N, C, H, W)`. It must be left unchanged.
            sigma: the noise level, broadcastable to `(N, 1, 1, 1)`, if the framework has one.
            state: what the previous stage returned, or `None` in the first.

        Returns:
            The denoised cube, and the state for the next stage.
        """
        raise NotImplementedError


class MakeDenoiser(Protocol):
    """Makes a new denoiser for cubes with so many channels, to be used from this stage (0 is first)."""

    def __call__(self, channels: int, stage: int = 0) -> Denoiser: ...


class Reconstructor(nn.Module, Traits):
    """A module from `(y, operator)` to a cube. An end-to-end network's constructor takes the band count.

    `Method` calls it with longer wavelengths moving right and cubes running from about 0 to 1.

    Attributes:
        any_bands: whether one instance serves any band count.
        reads_mask: false if the mask is learned into the weights, which then serve that one camera.
        shares_stages: whether all stages run the same weights, so that training may begin with a few.
        suits_bf16: whether bf16 costs it under 0.02 dB, so that the automatic precision may use it.
        efforts: which of `fast`, `normal` and `best` its `reconstruct_at` tells apart.
        gives_sigma: whether its `reconstruct_at` can give standard deviations.
        gaussian_start: true, or its iterations, if it starts from an estimate under a Gaussian prior.
        bytes_per_voxel: the working memory of a reconstruction, per pixel and band. It sets the tiles' size.
    """

    any_bands: ClassVar[bool] = False
    reads_mask: ClassVar[bool] = True
    shares_stages: ClassVar[bool] = False
    suits_bf16: ClassVar[bool] = False
    efforts: ClassVar[tuple[str, ...]] = ("normal",)
    gives_sigma: ClassVar[bool] = False
    gaussian_start: int = 0
    bytes_per_voxel: ClassVar[int] = 160

    def forward(self, y: Tensor, operator: Operator) -> Tensor:
        """The `(N, B, H, W)` cubes of frames `(N, rows, columns)`."""
        raise NotImplementedError

    def iterates(self, y: Tensor, operator: Operator) -> Iterator[Tensor]:
        """The cube after each stage. One that is not an `Unfolding` shows its result alone."""
        yield self(y, operator)

    def reconstruct_at(
        self, y: Tensor, operator: Operator, effort: str = "normal", with_sigma: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        """The cubes at one of its `efforts`, and each value's σ if that is asked for and it `gives_sigma`."""
        return self(y, operator), None

    def supervised(
        self, y: Tensor, operator: Operator, truth: Tensor, stages: int | None, effort: str = "normal"
    ) -> tuple[list[Tensor], Tensor | float]:
        """What training learns from: the cubes of the first `stages`, and any further loss of its own.

        If `fast` is among its `efforts`, some steps ask for that.
        """
        return list(islice(self.iterates(y, operator), stages)), 0.0

    def misfit(self, operator: Operator) -> str | None:
        """Why this module cannot run on that camera, as a clause such as "it needs step 2"; else `None`."""
        return None


class Framework(Reconstructor):
    """An iteration round a denoiser. Its constructor takes `(make_denoiser, bands, stages)`."""

    default_stages = 9


class Unfolding(Framework):
    """A framework, or a network with stages, that gives `iterates` in place of `forward`.

    Each of its stages can then be seen, and learned from.
    """

    def forward(self, y: Tensor, operator: Operator) -> Tensor:
        """The last stage's cube."""
        return deque(self.iterates(y, operator), maxlen=1)[0]

    def iterates(self, y: Tensor, operator: Operator) -> Iterator[Tensor]:
        """The `(N, B, H, W)` cubes after each stage."""
        raise NotImplementedError
