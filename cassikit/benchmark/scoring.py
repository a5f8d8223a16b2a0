"""Running one candidate over a workload."""

import logging
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cassikit import metrics
from cassikit.benchmark.candidates import Candidate, departures
from cassikit.benchmark.cost import Meter
from cassikit.benchmark.results import METRICS, Row, SceneScore, Score
from cassikit.benchmark.workload import Case, Workload
from cassikit.data.folder import find_scenes
from cassikit.errors import OUT_OF_MEMORY, CassiError, is_out_of_memory
from cassikit.files.arrays import read_cube, write
from cassikit.files.stored import times
from cassikit.methods.selection import Selection
from cassikit.pictures.report import file_stems
from cassikit.pictures.snapshots import Snapshot, Viewpoint
from cassikit.progress import track
from cassikit.runtime.distributed import collect
from cassikit.runtime.runner import Runtime
from cassikit.runtime.state import seeded

logger = logging.getLogger(__name__)


class Outcome(NamedTuple):
    """One method on one scene."""

    score: SceneScore
    gmacs: float | None
    peak_bytes: int | None
    pictured: tuple[Viewpoint, Snapshot] | None


@dataclass
class Scorer:
    """For each of the first `pictured` scenes, `pictures` keeps its viewpoint and each row's snapshot."""

    workload: Workload
    definition: str
    untrained: bool
    runtime: Runtime
    pictured: int
    pictures: dict[str, tuple[Viewpoint, dict[str, Snapshot]]] = field(default_factory=dict)

    def score(self, candidate: Candidate, save_in: Path | None = None) -> Row:
        """The candidate's row. If it fails in any process, it raises `CassiError` in all."""
        outcomes: list[Outcome] = []
        facts: dict[str, Any] = {}
        problems = []
        try:
            with seeded(self.workload.seed):
                facts = self._run(candidate, save_in, outcomes)
        except Exception as error:
            logger.debug("%s failed", candidate.label, exc_info=True)
            problems.append(describe(error, candidate.label))
        if problems := collect(problems):
            raise CassiError(problems[0])
        outcomes = collect(outcomes)
        for score, _, _, pictured in outcomes:
            if pictured:
                self.pictures.setdefault(score.name, (pictured[0], {}))[1][candidate.label] = pictured[1]
        scenes = [outcome.score for outcome in outcomes]
        peaks = [outcome.peak_bytes / 1e6 for outcome in outcomes if outcome.peak_bytes is not None]
        facts |= {key: _mean([getattr(scene, key) for scene in scenes]) for key in Score.model_fields}
        return Row(
            **facts,
            label=candidate.label,
            gmacs=_mean([outcome.gmacs for outcome in outcomes]),
            peak_memory_mb=max(peaks, default=None),
            scenes=scenes,
        )

    def _run(self, candidate: Candidate, save_in: Path | None, outcomes: list[Outcome]) -> dict[str, Any]:
        source, meter = candidate.source, None
        facts: dict[str, Any] = {"method": candidate.label}
        if not isinstance(source, Path):
            meter, facts = self._meter(source)
        stems = file_stems(self.workload.names)
        for index in track(self.workload.share, candidate.label):
            case = self.workload.case(index)
            seconds = gmacs = pictured = None
            if isinstance(source, Path):
                cube = _read(source, case, stems)
            elif meter:
                (cube,), seconds, gmacs = meter(case.y, case.operator)
            score = SceneScore(name=case.name, seconds=seconds)
            if not facts.get("untrained"):
                if not cube.sum().isfinite():
                    raise CassiError(f"{candidate.label} gave NaN or infinite values for {case.name}.")
                for metric in METRICS:
                    setattr(score, metric, getattr(metrics, metric)(cube, case.truth, self.definition))
                if index < self.pictured:
                    view = Viewpoint(case.truth.numpy(), case.operator.wavelengths)
                    pictured = view, view.snapshot(cube.numpy(), case.truth.numpy())
                if save_in and meter:
                    write(save_in / f"{stems[case.name]}.npy", cube.permute(1, 2, 0))
            outcomes.append(Outcome(score, gmacs, meter.peak_bytes if meter else None, pictured))
        return facts | {"compiled": bool(meter and meter.runner.compiled)}

    def _meter(self, source: Selection) -> tuple[Meter, dict[str, Any]]:
        method = source.build(self.workload.camera.bands) if self.untrained else source.load()
        runner = self.runtime.runner(method)
        return Meter(runner), {
            "method": method.name,
            "parameters": sum(parameter.numel() for parameter in method.parameters()),
            "precision": runner.precision,
            "effort": runner.effort,
            "untrained": self.untrained and method.learned,
            "spec": method.spec.model_dump(mode="json", exclude_none=True),
            "departures": departures(method.spec, source.classes),
            "weights_sha256": method.weights_sha256,
        }


def describe(error: Exception, label: str) -> str:
    """A user's mistake as it is. For a fault in a method's code, also the last place outside torch."""
    if isinstance(error, CassiError):
        return str(error)
    if is_out_of_memory(error):
        return f"{label}: {OUT_OF_MEMORY}"
    frames = traceback.extract_tb(error.__traceback__)
    place = next(frame for frame in reversed(frames) if "torch" not in Path(frame.filename).parts)
    return f"{label} failed at {place.filename}:{place.lineno}: {type(error).__name__}: {error}"


def _read(folder: Path, case: Case, stems: dict[str, str]) -> Tensor:
    """The cube that is named after the scene."""
    found = {cube.name.removesuffix("_ms"): cube.path for cube in find_scenes(folder)}
    path = folder if folder.is_file() and len(stems) == 1 else None
    path = path or found.get(case.name.removesuffix("_ms")) or found.get(stems[case.name])
    if path is None:
        raise CassiError(
            f"--cubes {folder} has no cube for the scene {case.name}. Add {stems[case.name]}.npy."
        )
    expected = (*case.operator.scene_shape, case.operator.bands)
    values = read_cube(path, case.operator.scene_shape).values
    if values.shape != expected:
        raise CassiError(
            f"{path} is {times(values.shape)}, but its scene is {times(expected)}. Check --bin and --bands."
        )
    return torch.tensor(values).permute(2, 0, 1).contiguous()


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
