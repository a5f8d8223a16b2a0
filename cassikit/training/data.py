"""Finding a run's scenes, and setting some aside for validation."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from cassikit.data.catalogue import locate
from cassikit.data.folder import Scene, find_scenes
from cassikit.data.generated import generate_scene
from cassikit.data.photos import Photo, find_photos, generate_graphics
from cassikit.data.scale import on_one_scale
from cassikit.errors import CassiError
from cassikit.training.store import Pool, store_scene

logger = logging.getLogger(__name__)

SIDE = 256
# Far from the seeds of the scenes that `bench` generates, and from each other.
TRAINING_SEEDS = range(2**40, 2**40 + 24)
VALIDATION_SEEDS = range(2**41, 2**41 + 2)
#: How often a patch is cut from each kind of scene, where a run has them all.
SHARES = {"scenes": 0.63, "photos": 0.24, "generated": 0.07, "graphics": 0.06}


@dataclass
class Split:
    """The scenes to train on and to choose weights on. Generated scenes stand in for an empty list."""

    training: list[Scene]
    validation: list[Scene]
    binning: int
    scale: float | None
    photos: list[Photo] = field(default_factory=list)

    @classmethod
    def find(
        cls,
        data: str | os.PathLike[str] | None,
        val: str | os.PathLike[str] | None,
        binning: int,
        scale: float | None,
        photos: str | os.PathLike[str] | None = None,
    ) -> Split:
        training = find_scenes(locate(data)[0]) if data else []
        validation = find_scenes(locate(val)[0]) if val else []
        both = on_one_scale([*training, *validation], scale)
        training, validation = both[: len(training)], both[len(training) :]
        if not data and not photos:
            logger.warning("No --data: training on generated scenes.")
        if not val and len(training) > 2:
            validation = training[len(training) // 2 % 10 :: 10]
            training = [scene for scene in training if scene not in validation]
            logger.warning("No --val: setting aside %s.", ", ".join(scene.name for scene in validation))
        elif not val:
            logger.warning("No --val: choosing weights on generated scenes.")
        seen = {scene.sha256: scene for scene in training}
        for scene in validation:
            if twin := seen.get(scene.sha256):
                raise CassiError(
                    f"The validation scene {scene.path} is also the training scene {twin.path}. "
                    "Keep it in one set alone."
                )
        return cls(training, validation, binning, scale, find_photos(Path(photos)) if photos else [])

    @property
    def files(self) -> list[Path]:
        return [scene.path for scene in (*self.training, *self.validation)] + [
            photo.path for photo in self.photos
        ]

    def setup(self) -> dict[str, object]:
        """What tells these scenes from others."""
        return {
            "bin": self.binning,
            "scale": self.scale,
            "data": [scene.sha256 for scene in self.training],
            "val": [scene.sha256 for scene in self.validation],
            "photos": [photo.sha256 for photo in self.photos],
        }

    def store(self, folder: Path, grid: Sequence[float], with_generated: bool) -> list[Pool]:
        """The training scenes at these wavelengths, the photographs, and generated scenes to mix in."""
        scenes = [
            store_scene(
                folder, s.name, (s.sha256, s.scale, grid, self.binning), partial(s.load, grid, self.binning)
            )
            for s in self.training
        ]
        photos = [store_scene(folder, str(photo.path), (photo.sha256,), photo.load) for photo in self.photos]
        generated = [
            store_scene(folder, "generated", (seed, grid), partial(generate_scene, SIDE, SIDE, grid, seed))
            for seed in (TRAINING_SEEDS if with_generated or not (scenes or photos) else ())
        ]
        graphics = [
            store_scene(folder, "graphics", (seed,), partial(generate_graphics, 2 * SIDE, seed))
            for seed in (TRAINING_SEEDS if photos and with_generated else ())
        ]
        pools = [
            Pool(scenes, SHARES["scenes"], shrinks=True),
            Pool(photos, SHARES["photos"], shrinks=True, rgb=True),
            Pool(generated, SHARES["generated"], shrinks=not scenes),
            Pool(graphics, SHARES["graphics"], rgb=True),
        ]
        return [pool for pool in pools if pool.scenes]

    def validation_cubes(self, wavelengths: Sequence[float]) -> list[Tensor]:
        """The validation scenes, each binned as far as leaves its shorter side 256 or more."""
        if not self.validation:
            return [torch.from_numpy(generate_scene(SIDE, SIDE, wavelengths, s)) for s in VALIDATION_SEEDS]
        cubes = []
        for scene in self.validation:
            cube = torch.from_numpy(scene.load(wavelengths, self.binning))
            cubes.append(torch.nn.functional.avg_pool2d(cube, max(1, min(cube.shape[1:]) // SIDE)))
        return cubes
