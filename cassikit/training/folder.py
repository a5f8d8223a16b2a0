"""A run's folder: its checkpoint, weights, log and curves."""

import csv
import io
import math
import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import torch

from cassikit.errors import CassiError
from cassikit.files.atomic import atomic
from cassikit.files.outputs import HIDDEN, Output, claim, locked
from cassikit.runtime import distributed

CHECKPOINT_VERSION = 1


class Record(NamedTuple):
    """One validation: the steps and seconds so far, the mean loss since the last one, and the scores."""

    step: int
    seconds: float
    loss: float
    psnr: float
    ssim: float = math.nan
    sam: float = math.nan


class Entry(NamedTuple):
    """One row of the log: the mean loss since the row before, and the learning rate."""

    step: int
    seconds: float
    loss: float
    rate: float


class RunFolder:
    """`setup` is what tells the run from any other."""

    def __init__(self, path: Path, setup: Mapping[str, Any]) -> None:
        self.path, self.setup = path, setup
        self.checkpoint = path / "checkpoints" / "latest.pt"
        self.weights = path / "weights.safetensors"
        self.log, self.curves = path / "log.csv", path / "curves.png"
        self.scenes = path / HIDDEN / "scenes"

    @contextmanager
    def opened(self, inputs: Iterable[object], force: bool) -> Iterator[dict[str, Any] | None]:
        """Lock the folder and claim its files. Yield the checkpoint of this same run, if there is one.

        A folder that holds another run is refused, or with `force` is started afresh.
        """
        files = [Output(file) for file in (self.checkpoint, self.weights, self.log, self.curves)]
        # A run's checkpoint vouches for its other files, even in a copy of the folder.
        claimed = claim(files, inputs, force or self.checkpoint.exists())
        with claimed, locked(self.path) if distributed.rank() == 0 else nullcontext():
            try:
                saved = self._resume()
            except CassiError:
                if not force:
                    raise
                saved = None
            distributed.collect([None])  # Process 0 writes nothing until all have looked.
            yield saved

    def _resume(self) -> dict[str, Any] | None:
        if not self.checkpoint.exists():
            return None
        try:
            state = torch.load(self.checkpoint, map_location="cpu", weights_only=True)
        except (OSError, EOFError, RuntimeError, pickle.UnpicklingError) as error:
            raise CassiError(f"{self.checkpoint} is damaged. Restore it, or choose another --out.") from error
        if state.get("version") != CHECKPOINT_VERSION:
            raise CassiError(
                f"{self.checkpoint} has a format version that is not known here. Upgrade cassikit."
            )
        if changed := [
            key for key, value in state["setup"].items() if not _holds(self.setup.get(key), value)
        ]:
            raise CassiError(
                f"{self.path} holds a run with a different {', '.join(changed)}. Repeat its command to "
                f"resume it, or choose another --out. To train further, add --weights {self.weights}."
            )
        return state

    def save(self, state: Mapping[str, Any]) -> None:
        # Through memory, since torch reports a full disk as a RuntimeError that does not say so.
        content = io.BytesIO()
        torch.save({"version": CHECKPOINT_VERSION, "setup": dict(self.setup), **state}, content)
        with atomic(self.checkpoint) as scratch:
            scratch.write_bytes(content.getbuffer())

    def write_log(self, log: Sequence[Entry], history: Sequence[Record]) -> None:
        rows = {record.step: record._asdict() for record in history}
        rows |= {entry.step: rows.get(entry.step, {}) | entry._asdict() for entry in log}
        with atomic(self.log) as scratch, scratch.open("w", newline="") as stream:
            writer = csv.DictWriter(stream, [*Record._fields, "rate"])
            writer.writeheader()
            writer.writerows(rows[step] for step in sorted(rows))

    def draw_curves(self, log: Sequence[Entry], history: Sequence[Record]) -> None:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(9, 3.4), layout="constrained")
        minutes = [record.seconds / 60 for record in history]
        loss, quality = figure.subplots(1, 2)
        loss.plot([entry.seconds / 60 for entry in log], [entry.loss for entry in log], alpha=0.4)
        loss.plot(minutes, [record.loss for record in history], marker=".", color="C0")
        loss.set(xlabel="minutes", ylabel="training loss")
        quality.plot(minutes, [record.psnr for record in history], marker=".")
        quality.set(xlabel="minutes", ylabel="validation PSNR, dB")
        with atomic(self.curves) as scratch:
            figure.savefig(scratch, dpi=110)


def _holds(current: Any, stored: Any) -> bool:
    """Whether a setting is as it was stored. A recipe may have gained fields since."""
    if isinstance(current, dict) and isinstance(stored, dict) and "optimizer" in stored:
        return stored.items() <= current.items()
    return bool(current == stored)
