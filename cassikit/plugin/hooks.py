"""The hooks that a plugin implements, under the entry-point group `cassikit`.

    @cassikit.hookimpl
    def cassikit_denoisers():
        return {"mine": MyDenoiser}

Every hook but `cassikit_requires` returns a mapping from names to what they stand for.
"""

# mypy: disable-error-code="empty-body"

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    from torch import Tensor

hookspec = pluggy.HookspecMarker("cassikit")
hookimpl = pluggy.HookimplMarker("cassikit")

Factories = Mapping[str, Callable[..., Any]]


@dataclass(frozen=True)
class Download:
    """Weights that are fetched only when they are asked for by name. `fetch` returns the weights file."""

    description: str
    fetch: Callable[[], Path]


#: Given a foreign checkpoint's tensors in their stored order and the state of our network, returns the
#: checkpoint under our names and shapes.
Importer = Callable[[dict[str, "Tensor"], dict[str, "Tensor"]], dict[str, "Tensor"]]


class Hooks:
    @hookspec
    def cassikit_requires(self) -> list[str]:
        """The other plugins whose entries this one's specs name. They are loaded with it."""

    @hookspec
    def cassikit_operators(self) -> Factories:
        """`Operator` classes."""

    @hookspec
    def cassikit_frameworks(self) -> Factories:
        """`Framework` classes."""

    @hookspec
    def cassikit_denoisers(self) -> Factories:
        """`Denoiser` classes, or plain modules from cube to cube."""

    @hookspec
    def cassikit_networks(self) -> Factories:
        """`Reconstructor` classes that need no framework or denoiser."""

    @hookspec
    def cassikit_parts(self) -> Factories:
        """Modules that a component lets a spec swap by name. They take the band count."""

    @hookspec
    def cassikit_losses(self) -> Mapping[str, Callable[[Tensor, Tensor], Tensor]]:
        """Functions from an estimate and its truth, both `(N, B, H, W)`, to a number."""

    @hookspec
    def cassikit_methods(self) -> Mapping[str, Path]:
        """Spec files. The first method with a given framework and denoiser is that pair's default."""

    @hookspec
    def cassikit_weights(self) -> Mapping[str, Path | Download]:
        """Weights files, best first."""

    @hookspec
    def cassikit_importers(self) -> Mapping[str, Importer]:
        """Converters of other people's checkpoints, under the name of the network or denoiser."""


def files_by_name(folder: Path, suffix: str) -> dict[str, Path]:
    """List a plugin's spec or weights files, for a hook to return.

    Args:
        folder: the folder that holds them.
        suffix: their suffix, such as `.toml`.

    Returns:
        The files under their stems, sorted.
    """
    return {path.stem: path for path in sorted(folder.glob(f"*{suffix}"), key=lambda path: path.stem)}
