"""What a benchmark found, as it is stored in `results.json`."""

import platform
from importlib.metadata import version
from typing import Any, Literal

from pydantic import BaseModel, Field

import cassikit

METRICS = ("psnr", "ssim", "sam")


class Score(BaseModel):
    """Quality is `None` on random weights, and `seconds` for cubes that were made elsewhere."""

    psnr: float | None = None
    ssim: float | None = None
    sam: float | None = None
    seconds: float | None = None


class SceneScore(Score):
    name: str


class Row(Score):
    """One method's means over the scenes.

    Attributes:
        label: the method's name, made unique within the results.
        peak_memory_mb: the most memory that one reconstruction adds to the process, or to the GPU.
        gmacs: the multiply-accumulates of a network's convolutions and matrix products, in 10⁹ a scene.
        departures: the spec fields that differ from their component's defaults.
    """

    method: str
    label: str
    peak_memory_mb: float | None = None
    parameters: int | None = None
    gmacs: float | None = None
    precision: str | None = None
    compiled: bool = False
    effort: str = "normal"
    untrained: bool = False
    spec: dict[str, Any] | None = None
    departures: dict[str, Any] = {}
    weights_sha256: str | None = None
    scenes: list[SceneScore]


class Failure(BaseModel):
    method: str
    error: str


class Published(BaseModel):
    """A figure from a paper, which was not measured here. `parameters` is in millions."""

    method: str
    psnr: float
    ssim: float | None = None
    parameters: float | None = None
    definition: str = "not stated"
    source: str


class SceneRecord(BaseModel):
    """`sha256` is of the scene's files, or of a generated scene's values. `shape` is `(H, W, B)`."""

    name: str
    sha256: str
    shape: tuple[int, int, int]
    mask_sha256: str


class Protocol(BaseModel):
    """How the frames were made and the cubes scored. `data` and `mask` are `None` if they were generated."""

    data: str | None
    bin: int
    scale: float | None = None
    mask: str | None
    operator: str
    step: float | None
    direction: str | None
    wavelengths: list[float]
    noise: str | None
    definition: str
    seed: int
    scenes: list[SceneRecord]

    def summary(self) -> str:
        count = f"{len(self.scenes)} {'' if self.data else 'generated '}scene{'s' * (len(self.scenes) > 1)}"
        sizes = {"×".join(map(str, scene.shape)) for scene in self.scenes}
        parts = [
            f"{count} from {self.data}" if self.data else count,
            sizes.pop() if len(sizes) == 1 else "mixed sizes",
            f"mask {self.mask}" if self.mask else "generated mask",
            self.operator if self.step is None else f"step {self.step:g} {self.direction}",
            f"noise {self.noise}" if self.noise else "no noise",
            f"seed {self.seed}",
        ]
        return f"{', '.join(parts)}. Metric definition: {self.definition}."


def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torch", "numpy", "numba")}
    return {"cassikit": cassikit.__version__, "python": platform.python_version(), **libraries}


class Results(BaseModel):
    """`pending` names the methods that had not run when this was written."""

    version: Literal[1] = 1
    results: list[Row] = []
    failures: list[Failure] = []
    pending: list[str] = []
    published: list[Published] = []
    protocol: Protocol
    machine: str
    versions: dict[str, str] = Field(default_factory=_versions)
