"""Training scenes, resampled once and then memory-mapped."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from cassikit.errors import CassiError
from cassikit.files.atomic import atomic
from cassikit.methods.method import TYPICAL_VALUE

# The side, in pixels, of the cells in which detail is measured.
CELL = 16


@dataclass
class StoredScene:
    """One scene, as `(H, W, B)` half floats with a peak of 1.

    Attributes:
        peak: the scene's own peak.
        level: the stored value that a method with `auto` scaling would see as 1.
        detail: for each cell, its share of the scene's detail.
    """

    values: Tensor
    peak: float
    level: float
    detail: NDArray[np.float64]


@dataclass
class Pool:
    """Scenes of one kind.

    Attributes:
        share: how often patches are cut from them, against the other pools' shares.
        shrinks: whether their patches are sometimes shrunk.
        rgb: whether they hold red, green and blue, which each patch turns into spectra of its own.
    """

    scenes: Sequence[StoredScene]
    share: float = 1
    shrinks: bool = False
    rgb: bool = False


def store_scene(
    folder: Path, name: str, key: Sequence[object], load: Callable[[], NDArray[np.float32]]
) -> StoredScene:
    """Map a `(B, H, W)` scene from the folder, first writing it there if its `key` is new."""
    path = folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}.npy"
    notes = path.with_suffix(".npz")
    if not path.exists():
        cube = torch.from_numpy(load())
        peak = float(cube.max())
        if not peak > 0:
            raise CassiError(f"The scene {name} is all dark, so it can teach nothing. Remove it.")
        grey = (cube.mean(0) / peak).clamp_min(0)
        edges = F.pad(grey.diff(dim=0)[:, 1:].square() + grey.diff(dim=1)[1:].square(), (0, 1, 0, 1))
        detail = F.avg_pool2d(edges[None], CELL, ceil_mode=True)[0].sqrt().double().numpy()
        detail += 0.15 * detail.mean() + 1e-12
        level = float(grey.square().sum() / grey.sum().clamp_min(1e-12)) / TYPICAL_VALUE
        with atomic(path) as scratch:
            np.savez(scratch.with_name(notes.name), peak=peak, level=level, detail=detail / detail.sum())
            np.save(scratch, (cube / peak).half().permute(1, 2, 0).contiguous().numpy())
    with np.load(notes) as stored:
        values = torch.from_numpy(np.load(path, mmap_mode="c"))
        return StoredScene(values, float(stored["peak"]), float(stored["level"]), stored["detail"])
