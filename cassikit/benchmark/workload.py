"""The scenes of a benchmark, and the frames that a camera takes of them."""

import logging
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cassikit.benchmark.results import Protocol, SceneRecord
from cassikit.camera.model import SINGLE_DISPERSER, Camera
from cassikit.camera.options import CameraOptions
from cassikit.data.catalogue import MASK, locate
from cassikit.data.folder import binned, find_scenes
from cassikit.data.generated import generate_scene
from cassikit.data.scale import on_one_scale
from cassikit.errors import CassiError
from cassikit.files.arrays import Floats
from cassikit.files.sources import PathLike, path_of
from cassikit.files.stored import times
from cassikit.methods.method import mask_digest
from cassikit.metrics import WINDOW
from cassikit.operators.base import Operator
from cassikit.operators.masks import generate_mask
from cassikit.operators.noise import Noise
from cassikit.progress import track
from cassikit.runtime.distributed import collect, rank, share

logger = logging.getLogger(__name__)

GENERATED_SHAPE = (256, 256)
GENERATED_COUNT = 4
#: Training draws its generated scenes from seeds below this one.
FIRST_SEED = 2**64
#: Scenes past this many bytes are read again for each method.
KEPT_BYTES = 2**30


class Case(NamedTuple):
    """A `(B, H, W)` scene, with its `(1, H, W')` frame."""

    name: str
    truth: Tensor
    y: Tensor
    operator: Operator
    camera: Camera


class Workload:
    """Scenes and their frames. A named data set brings its own mask and binning.

    Attributes:
        mask: the name of the camera's mask. If it is `None`, each size of scene gets a generated one.
    """

    def __init__(
        self,
        camera: CameraOptions,
        data: PathLike | None,
        *,
        count: int | None = None,
        binning: int | None = None,
        scale: float | None = None,
        crop: bool = False,
        noise: str | Noise | None = None,
        seed: int = 0,
    ) -> None:
        for flag, value in (("--scenes", count), ("--bin", binning)):
            if value is not None and value < 1:
                raise CassiError(f"{flag} {value} is not allowed. Give 1 or more.")
        folder, dataset = (None, None) if data is None else locate(data)
        self.data: Path | None = folder
        if dataset and not camera.given:
            camera, binning = replace(camera, mask=dataset.folder / MASK), binning or dataset.binning
        self.binning, self.crop, self.seed = binning or 1, crop, seed
        self.camera = camera.make(None if camera.given else GENERATED_SHAPE, seed).with_noise(noise)
        source = camera.camera if camera.mask is None else camera.mask
        self.mask = None if source is None else str(source) if path_of(source) else "(in memory)"
        self.scenes = on_one_scale(find_scenes(self.data), scale)[:count] if self.data else []
        generated = [f"generated-{index + 1}" for index in range(count or GENERATED_COUNT)]
        self.names = [scene.name for scene in self.scenes] or generated
        #: The indices of the scenes that this process runs.
        self.share = share(range(len(self.names)))
        self._size = self.camera.operator().scene_shape
        self._kept: dict[int, Case] = {}

    @property
    def files(self) -> list[Path]:
        """What it reads, which no output may replace."""
        return [*self.camera.files, *(scene.path for scene in self.scenes)]

    def prepare(self, definition: str) -> Protocol:
        """Read every scene, so that a bad one is found before any method runs."""
        if self.data is None and rank() == 0:
            logger.warning("These scenes are generated. Give --data DIR for real ones.")
        records = []
        for index in track(self.share, "Reading scenes"):
            name, truth, _, operator, _ = self.case(index)
            digest = self.scenes[index].sha256 if self.scenes else sha256(truth.numpy().data).hexdigest()
            shape = (*operator.scene_shape, operator.bands)
            records.append(
                SceneRecord(name=name, sha256=digest, shape=shape, mask_sha256=mask_digest(operator))
            )
        camera, even = self.camera, self.camera.kind == SINGLE_DISPERSER and not self.camera.shifts
        return Protocol(
            data=str(self.data) if self.data else None,
            bin=self.binning,
            scale=max((scene.scale for scene in self.scenes if scene.scale), default=None),
            mask=self.mask,
            operator=camera.kind,
            step=camera.step if even else None,
            direction=camera.direction,
            wavelengths=list(camera.wavelengths),
            noise=str(camera.noise) if camera.noise else None,
            definition=definition,
            seed=self.seed,
            scenes=collect(records),
        )

    def case(self, index: int) -> Case:
        """A scene's frame is the same for every method, and however the scenes are shared out."""
        if index in self._kept:
            return self._kept[index]
        cube, camera = self._fitted(self._cube(index), self.names[index])
        if min(cube.shape[1:]) < WINDOW:
            raise CassiError(
                f"The scene {self.names[index]} is {times(cube.shape[1:])}, "
                f"and SSIM needs {WINDOW}×{WINDOW}. Leave it out, or bin less."
            )
        truth, operator = torch.from_numpy(np.ascontiguousarray(cube)), camera.operator()
        y = operator(truth[None])
        if camera.noise:
            stream = np.random.SeedSequence([self.seed, index]).generate_state(1)
            y = camera.noise(y, torch.Generator().manual_seed(int(stream[0])))
        case = Case(self.names[index], truth, y, operator, camera)
        if sum(kept.truth.nbytes for kept in (case, *self._kept.values())) <= KEPT_BYTES or not self._kept:
            self._kept[index] = case
        return case

    def _cube(self, index: int) -> Floats:
        if self.scenes:
            return self.scenes[index].load(self.camera.wavelengths, self.binning)
        height, width = (side * self.binning for side in self._size) if self.mask else GENERATED_SHAPE
        if self.binning > height:
            raise CassiError(
                f"--bin {self.binning} is more than a generated scene's {height} rows. Give less."
            )
        seed = FIRST_SEED * (1 + self.seed) + index
        return binned(generate_scene(height, width, self.camera.wavelengths, seed), self.binning)

    def _fitted(self, cube: Floats, name: str) -> tuple[Floats, Camera]:
        size, mask_size = cube.shape[1:], self._size
        if size == mask_size:
            return cube, self.camera
        if self.mask is None:
            return cube, replace(self.camera, mask=generate_mask(size[0], size[1], self.seed))
        if not self.crop:
            factor = size[0] * self.binning // mask_size[0]
            fits = factor > 0 and tuple(side * self.binning // factor for side in size) == mask_size
            raise CassiError(
                f"The scene {name} is {times(size)}, but the mask {self.mask} takes {times(mask_size)}. Give "
                f"{f'--bin {factor}, or ' if fits else ''}--crop to cut both to the middle that they share."
            )
        common = np.minimum(size, mask_size)
        mask = _middle(self.camera.mask, *(self.camera.mask.shape[-2:] - (mask_size - common)))
        return _middle(cube, *common), replace(self.camera, mask=mask)


def _middle(images: Floats, height: int, width: int) -> Floats:
    top, left = (images.shape[-2] - height) // 2, (images.shape[-1] - width) // 2
    return images[..., top : top + height, left : left + width]
