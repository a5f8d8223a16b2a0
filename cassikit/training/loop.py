"""The training loop: the budget, validation and checkpoints."""

import logging
import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

from cassikit.errors import CassiError
from cassikit.methods.weights import save_weights
from cassikit.progress import progress_bar
from cassikit.runtime import distributed
from cassikit.runtime.allocator import reusing_memory
from cassikit.runtime.runner import Runner
from cassikit.runtime.state import seeded
from cassikit.training.batches import Batches, Feed
from cassikit.training.events import Callback, Event
from cassikit.training.folder import Entry, Record, RunFolder
from cassikit.training.learner import Learner
from cassikit.training.plan import Plan
from cassikit.training.validation import Scores, Validation

logger = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 30
FAILURES_ALLOWED = 10
#: The log has a row for so many steps, or for this share of the steps so far if that is more.
LOG_STEPS, LOG_SHARE = 10, 0.002


@dataclass
class Position:
    """How far a run has come. `seconds` counts training steps alone."""

    step: int = 0
    seconds: float = 0.0
    validated: int = 0
    losses: list[float] = field(default_factory=list)
    history: list[tuple[Any, ...]] = field(default_factory=list)
    log: list[tuple[int, float, float, float]] = field(default_factory=list)
    unlogged: list[float] = field(default_factory=list)

    @property
    def entries(self) -> list[Entry]:
        return [Entry(*row) for row in self.log]

    @property
    def records(self) -> list[Record]:
        return [Record(*row) for row in self.history]

    @property
    def best(self) -> float:
        return max((r.psnr for r in self.records if not math.isnan(r.psnr)), default=-math.inf)


@dataclass
class Loop:
    """Runs a learner to the end of its budget."""

    learner: Learner
    batches: Batches
    validation: Validation
    folder: RunFolder
    plan: Plan
    position: Position
    checkpoint_every: int | None
    callbacks: Sequence[Callback] = ()

    def __post_init__(self) -> None:
        self._feed = Feed(self.batches, self.learner.device)

    @reusing_memory()
    def run(self) -> None:
        at, failures, saved_at = self.position, 0, time.monotonic()
        self.save()
        if self.learner.method.weights_sha256 and not at.history and not self.learner.recipe.hold:
            self.validate()  # So that fine-tuning can only improve on its start.
        with progress_bar() as bar:
            task = bar.add_task("training", total=1, visible=not distributed.rank())
            while at.validated < self.plan.validations:
                event = self._step()
                failures = 0 if math.isfinite(event.loss) else failures + 1
                if failures >= FAILURES_ALLOWED:
                    raise CassiError(
                        f"The loss was not finite in {failures} steps running, up to step {at.step}. The "
                        "best weights so far are kept. Try --precision fp32 or a lower --rate in a new --out."
                    )
                due = math.floor(self.progress * self.plan.validations + 1e-9)
                validating = due > at.validated
                if validating or len(at.unlogged) >= max(LOG_STEPS, LOG_SHARE * at.step):
                    self._log(event)
                if validating:
                    at.validated = due
                    event = replace(event, **self.validate()._asdict())
                if self.checkpoint_every:
                    saving = at.step % self.checkpoint_every == 0
                else:
                    saving = time.monotonic() - saved_at > CHECKPOINT_SECONDS
                if saving or validating:
                    self.save()
                    saved_at = time.monotonic()
                for callback in self.callbacks:
                    callback(event)
                bar.update(task, completed=self.progress, description=f"step {at.step}")
        if distributed.rank() == 0:
            self.folder.draw_curves(at.entries, at.records)

    @property
    def progress(self) -> float:
        return self.plan.progress(self.position.step, self.position.seconds)

    def validate(self) -> Scores:
        """Score the averaged weights, and write them if they are the best so far or the run is held."""
        at, learner = self.position, self.learner
        scores = self.validation(Runner(learner.average, str(learner.device), learner.precision, "off"))
        score, improved = scores.psnr, scores.psnr > at.best
        at.history.append((at.step, at.seconds, statistics.fmean(at.losses or [math.nan]), *scores))
        at.losses.clear()
        if distributed.rank():
            return scores
        if improved or (learner.recipe.hold and math.isfinite(score)):
            learner.average.card |= {"step": at.step, "hours": at.seconds / 3600, "validation_psnr": score}
            learner.average.card["compile"] = learner.compile  # Compiling may have failed since the start.
            save_weights(learner.average, self.folder.weights)
        self.folder.write_log(at.entries, at.records)
        if at.seconds > 120:
            self.folder.draw_curves(at.entries, at.records)
        left = f", {at.seconds * (1 / self.progress - 1) / 60:.1f} min left" if 0 < self.progress < 1 else ""
        logger.info("step %d: validation %.2f dB%s%s", at.step, score, " (best)" if improved else "", left)
        return scores

    def save(self) -> None:
        if distributed.rank() == 0:
            learner = self.learner
            choices = {
                "recipe": learner.recipe.model_dump(),
                "precision": learner.precision,
                "compile": learner.compile,
            }
            self.folder.save(
                {"learner": learner.state_dict(), "position": asdict(self.position), "choices": choices}
            )

    def _log(self, event: Event) -> None:
        at = self.position
        at.log.append((at.step, at.seconds, statistics.fmean(at.unlogged or [math.nan]), event.rate))
        at.unlogged.clear()
        if distributed.rank() == 0:
            self.folder.write_log(at.entries, at.records)

    def _step(self) -> Event:
        at, start = self.position, time.monotonic()
        progress, device = self.progress, self.learner.device
        rate, (batch, seed) = (
            self.learner.recipe.rate_at(progress, at.step),
            self._feed.take(at.step, progress),
        )
        with seeded(seed, device):
            loss = self.learner.step(
                batch, at.step, progress, partial(self._feed.prepare, at.step + 1, progress)
            )
        seconds = time.monotonic() - start
        usual = at.seconds / at.step if at.step else 0
        # Compiling, a pause and a sleeping machine are not charged to the budget. Until some step has been
        # charged there is no usual time, so only the very first can count as a pause.
        paused = seconds > 20 * usual + 1 and (usual > 0 or at.step == 0)
        if paused or self.learner.compilation.compiled_last_step:
            seconds = usual
        at.seconds += distributed.collect([seconds])[0]  # One clock for all processes.
        at.step += 1
        if math.isfinite(loss):
            at.losses.append(loss)
            at.unlogged.append(loss)
        return Event(at.step, at.seconds, self.progress, loss, rate)
