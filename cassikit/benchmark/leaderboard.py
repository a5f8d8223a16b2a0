"""The results of an experiment, as a leaderboard."""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, stdev

from pydantic import Field

from cassikit.benchmark import outputs
from cassikit.benchmark.experiment import Experiment
from cassikit.benchmark.paper_table import paper_table
from cassikit.benchmark.results import Results, Row, Score
from cassikit.benchmark.summary import what_ran
from cassikit.pictures.report import Illustration, write_report
from cassikit.pictures.tables import MISSING, Table, number


class Run(Row):
    """One variant with one seed. `curve` holds the step, the minutes and the PSNR of each validation.

    Attributes:
        aids: whether it had the Gaussian `start`, and a loss on its earlier `stages`.
    """

    variant: str
    training_seed: int
    steps: int
    minutes: float
    curve: list[tuple[int, float, float]]
    aids: str = ""

    def minutes_to(self, psnr: float) -> float | None:
        """When validation first reached that PSNR."""
        return next((minutes for _, minutes, reached in self.curve if reached >= psnr), None)


class Comparison(Results):
    results: list[Run] = Field(default_factory=list)  # type: ignore[assignment]
    experiment: Experiment

    def variants(self) -> dict[str, list[Run]]:
        """The runs of each variant, best variant first."""
        groups: dict[str, list[Run]] = {}
        for run in self.results:
            groups.setdefault(run.variant, []).append(run)
        return dict(sorted(groups.items(), key=lambda group: -fmean(run.psnr or 0 for run in group[1])))


def tables(comparison: Comparison) -> list[Table]:
    experiment, variants = comparison.experiment, comparison.variants()
    baseline = variants.get(experiment.baseline or "")
    header = [
        "Method",
        "Seeds",
        outputs.SCORE_HEADER[0],
        "±",
        *outputs.SCORE_HEADER[1:],
        *outputs.COST_HEADER,
        "Steps",
        "Aids",
    ]
    rows = []
    for label, runs in variants.items():
        mean, scores = _mean(label, runs), [run.psnr or 0 for run in runs]
        psnr, *others = outputs.score_cells(mean)
        spread = number(stdev(scores) if len(runs) > 1 else None, 2)
        steps = number(fmean(run.steps for run in runs) or None, 0)
        rows.append([label, str(len(runs)), psnr, spread, *others, *outputs.cost_cells(mean), steps])
        rows[-1].append(mean.aids or MISSING)
        rows[-1] += _against(runs, baseline) if baseline else []
    notes = [
        f"Each was trained from scratch on {experiment.data or 'generated scenes'}, "
        f"for {_budgets(experiment)}. "
        "This is quality at that budget, not converged quality. ± is the standard deviation over seeds.",
        "The aids are the Gaussian start, and a loss on the earlier stages.",
        f"Tested on {comparison.protocol.summary()}",
    ]
    if baseline:
        header += ["Gain, dB", "Minutes to match"]
        notes.append(
            f"Both are against {experiment.baseline} with the same seed. The minutes are those until "
            "validation first reached its best score; a dash means that some seed never did."
        )
    notes += [note for label, runs in variants.items() for note in outputs.spec_note(_mean(label, runs))]
    notes += outputs.failure_notes(comparison)
    return [Table("Leaderboard", header, rows, notes, rivals=len(rows))]


def write_leaderboard(comparison: Comparison, pictures: outputs.Pictures, out: Path, format: str) -> None:
    from cassikit.pictures.figures import scene_figure, training_figure

    variants = comparison.variants()

    def illustrations() -> Iterator[Illustration]:
        curves = {
            label: [run.curve for run in runs]
            for label, runs in variants.items()
            if all(run.curve for run in runs)
        }
        if curves:
            yield Illustration("training", "Quality against training time and steps", training_figure(curves))
        yield from outputs.speed_illustration([_mean(label, runs) for label, runs in variants.items()])
        name, (view, shots) = next(iter(pictures.items()))
        first_seeds = {label: shots[runs[0].label] for label, runs in variants.items()}
        yield Illustration("scene", name, scene_figure(view, first_seeds))

    title = comparison.experiment.description or "CASSI training comparison"
    training = f"Each learned method was trained from scratch for {_budgets(comparison.experiment)}."
    aided = [label for label, runs in variants.items() if "start" in runs[0].aids]
    if 0 < len(aided) < sum(runs[0].steps > 0 for runs in variants.values()):
        training += f" Only {', '.join(aided)} had the Gaussian start."
    test, *methods = what_ran(comparison.protocol, {label: runs[0] for label, runs in variants.items()})
    write_report(
        out,
        title,
        tables(comparison),
        illustrations(),
        outputs.footer(comparison),
        format,
        summary=[f"{test} {training}", *methods],
        latex=paper_table(comparison, variants, training),
    )


def _budgets(experiment: Experiment) -> str:
    """The budget, and the variants that have a budget, a recipe or a loss of their own."""
    clauses = [_budget(experiment, 1)]
    for variant in experiment.variants:
        own = [f"for {_budget(experiment, variant.share)}"] if variant.share < 1 else []
        own += [f"by the recipe {Path(variant.recipe).stem}"] if variant.recipe else []
        own += [f"with the loss {variant.loss}"] if variant.loss else []
        if own:
            clauses.append(" ".join([variant.label or variant.selection.spec().name, *own]))
    return "; ".join(clauses)


def _budget(experiment: Experiment, share: float) -> str:
    limits = experiment.budget(share).items()
    return " or ".join(f"{limit:g} {unit[:-1] if limit == 1 else unit}" for unit, limit in limits)


def _mean(label: str, runs: list[Run]) -> Run:
    means = {key: fmean(getattr(run, key) for run in runs) for key in Score.model_fields}
    return runs[0].model_copy(update=means | {"label": label})


def _against(runs: list[Run], baseline: list[Run]) -> list[str]:
    pairs = [(run, base) for run in runs for base in baseline if base.training_seed == run.training_seed]
    if not pairs:
        return [MISSING, MISSING]
    gain = fmean((run.psnr or 0) - (base.psnr or 0) for run, base in pairs)
    times = [
        run.minutes_to(max(point[2] for point in base.curve) if base.curve else base.psnr or 0)
        for run, base in pairs
    ]
    reached = [time for time in times if time is not None]
    return [f"{gain:+.2f}", number(fmean(reached) if len(reached) == len(times) else None, 2)]
