"""An importer made of renaming rules."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor


class Renamer:
    """An `Importer` that applies `(pattern, replacement)` rules to each name, one after another.

    A replacement of `None` drops the tensor. Tensors that end under one name are concatenated, in the
    order of their old names. Axes of length 1 are added or removed to fit ours.

    Args:
        options: the spec fields that all such checkpoints need.
        real: further fields for checkpoints from the authors' code for real captures, if these have the
            same tensors as those from their simulation code. The user must then say which a file is.
        known: the authors' own files, which need no such word. Each hash, as `sha256:…` or as the object
            id `git:…`, maps to `simulation` or `real`, and the stage count.

    >>> Renamer((r"gain\\d", "gains"))({"gain2": torch.ones(1), "gain1": torch.zeros(1)}, {})
    {'gains': tensor([0., 1.])}
    """

    def __init__(
        self,
        *rules: tuple[str, str | None],
        options: Mapping[str, Any] | None = None,
        real: Mapping[str, Any] | None = None,
        known: Mapping[str, tuple[str, int | None]] | None = None,
    ) -> None:
        self.rules, self.options, self.real, self.known = rules, options or {}, real, known or {}

    def settings(self, theirs: Mapping[str, Tensor]) -> Mapping[str, Any]:
        """The spec fields that this checkpoint needs. A subclass may read some from its tensors."""
        return self.options

    def __call__(self, theirs: dict[str, Tensor], ours: dict[str, Tensor]) -> dict[str, Tensor]:
        groups: dict[str, list[str]] = {}
        for old in sorted(theirs):
            if new := self._rename(old):
                groups.setdefault(new, []).append(old)
        renamed: dict[str, Tensor] = {}
        for new, olds in groups.items():
            parts = [theirs[old] for old in olds]
            if len(parts) > 1 and not all(part.ndim and part.shape == parts[0].shape for part in parts):
                renamed |= dict(zip(olds, parts, strict=True))  # To be refused under their own names.
                continue
            tensor = torch.cat(parts) if len(parts) > 1 else parts[0]
            fits = new in ours and tensor.squeeze().shape == ours[new].squeeze().shape
            renamed[new] = tensor.reshape(ours[new].shape) if fits else tensor
        return renamed

    def _rename(self, name: str) -> str | None:
        for pattern, replacement in self.rules:
            if replacement is not None:
                name = re.sub(pattern, replacement, name)
            elif re.search(pattern, name):
                return None
        return name
