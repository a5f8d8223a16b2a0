"""A benchmark's results as tables and files."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from cassikit.benchmark.paper_table import paper_table
from cassikit.benchmark.results import Failure, Results, Row, Score
from cassikit.benchmark.scoring import describe
from cassikit.benchmark.summary import what_ran
from cassikit.errors import CassiError
from cassikit.files.outputs import Output, claim, locked
from cassikit.pictures.latex import plain_table
from cassikit.pictures.report import Illustration, file_stems, write_report
from cassikit.pictures.snapshots import Snapshot, Viewpoint
from cassikit.pictures.tables import Table, number, write_csv, write_text
from cassikit.runtime.distributed import collect, rank

logger = logging.getLogger(__name__)

Pictures = Mapping[str, tuple[Viewpoint, Mapping[str, Snapshot]]]
SCORE_HEADER = ("PSNR, dB", "SSIM", "SAM, °", "Seconds")
COST_HEADER = ("Peak MB", "Params, M", "GMAC")


def score_cells(score: Score) -> list[str]:
    return [number(score.psnr, 2), number(score.ssim, 4), number(score.sam, 2), number(score.seconds, 3)]


def cost_cells(row: Row) -> list[str]:
    return [
        number(row.peak_memory_mb, 0),
        number(row.parameters or None, 2, 1e6),
        number(row.gmacs or None, 1),
    ]


def spec_note(row: Row) -> list[str]:
    """What sets this row apart from its components' defaults, if anything does."""
    facts = [f"{key} = {json.dumps(value)}" for key, value in row.departures.items()]
    marks = {
        "bf16": row.precision == "bf16",
        "compiled": row.compiled,
        "random weights, so cost alone": row.untrained,
        "made elsewhere": row.spec is None,
    }
    facts += [mark for mark, holds in marks.items() if holds]
    return [f"{row.label}: {', '.join(facts)}."] if facts else []


def failure_notes(results: Results) -> list[str]:
    return [f"{failure.method} failed, and has no row." for failure in results.failures]


def tables(results: Results) -> list[Table]:
    """The means, any published rows, and the scenes"""
    rows = results.results
    notes = [results.protocol.summary(), *(note for row in rows for note in spec_note(row))]
    notes += failure_notes(results)
    means = [[row.label, *score_cells(row), *cost_cells(row)] for row in rows]
    header = ["Method", *SCORE_HEADER, *COST_HEADER]
    scenes = [
        [scores[0].name, row.label, *score_cells(score)]
        for scores in zip(*(row.scenes for row in rows), strict=True)
        for row, score in zip(rows, scores, strict=True)
    ]
    return [
        Table("Mean over the scenes", header, means, notes, rivals=len(rows)),
        *published_tables(results),
        Table("Each scene", ["Scene", "Method", *SCORE_HEADER], scenes, text=(0, 1), rivals=len(rows)),
    ]


def published_tables(results: Results) -> list[Table]:
    """One table, or none if no published row compares."""
    rows = [
        [
            row.method,
            number(row.psnr, 2),
            number(row.ssim, 3),
            number(row.parameters, 2),
            row.definition,
            row.source,
        ]
        for row in results.published
    ]
    header = ["Method", *SCORE_HEADER[:2], COST_HEADER[1], "Definition", "Source"]
    title = "Published for the same scenes, not measured here"
    return [Table(title, header, rows, text=(0, 4, 5))] if rows else []


def conclude(results: Results, shown: Sequence[Table] | None) -> None:
    """End a command: print the tables, or else the JSON, and then fail if any method did."""
    if rank() > 0:
        return
    if shown is None:
        print(json.dumps(json.loads(results.model_dump_json()), indent=2))  # In ASCII, for any code page.
    for table in reversed(shown or []):  # The means go last, where the eye ends.
        table.show()
    if results.failures:
        raise CassiError(failure_message(results.failures))


def failure_message(failures: Sequence[Failure]) -> str:
    """Each different error once."""
    errors = dict.fromkeys(failure.error for failure in failures)
    return "\n".join([f"No row for {', '.join(failure.method for failure in failures)}.", *errors])


@contextmanager
def report_folder(
    out: Path,
    illustrations: Iterable[str],
    format: str,
    others: Iterable[Path],
    inputs: Iterable[object],
    force: bool,
) -> Iterator[None]:
    """Lock a folder, and claim a report's files in it: the tables, these illustrations and any others."""
    files = [out / name for name in ("results.json", "results.csv", "table.tex", "report.html")]
    files += [*others, *(out / "figures" / f"{stem}.{format}" for stem in illustrations)]
    claimed = claim((Output(file, "a benchmark's output") for file in files), inputs, force)
    with claimed, locked(out) if rank() == 0 else nullcontext():
        collect([None])  # No process writes until all have looked.
        yield


def scene_stem(name: str) -> str:
    return f"scene-{name}"


def fill(results: Results, jobs: Mapping[str, Callable[[], Any]], out: Path | None) -> None:
    """Add the row that each job gives, saving the results as each ends. One that fails stops no other."""
    labels = list(jobs)
    for place, label in enumerate(labels, 1):
        if len(labels) > 1 and rank() == 0:
            logger.info("[%d/%d] %s", place, len(labels), label)
        try:
            results.results.append(jobs[label]())
        except Exception as error:
            if len(labels) == 1:
                raise
            results.failures.append(Failure(method=label, error=describe(error, label)))
            logger.warning("%s", results.failures[-1].error)
        results.pending = labels[place:]
        if out and results.results and rank() == 0:
            write_records(results, out)
    if not results.results:
        raise CassiError(failure_message(results.failures))


def write_records(results: Results, out: Path) -> None:
    """Write `results.json`, and `results.csv`, where a method's mean is the line with no scene."""
    write_text(out / "results.json", results.model_dump_json(indent=2))
    protocol = results.protocol.model_dump(exclude={"scenes", "wavelengths"})
    shared = protocol | {"machine": results.machine} | results.versions | {"format_version": results.version}
    records = []
    for row in results.results:
        facts = row.model_dump(
            exclude={*Score.model_fields, "method", "label", "scenes", "departures", "spec"}
        )
        facts = {key: value for key, value in facts.items() if not isinstance(value, list)}
        facts["spec"] = row.spec and json.dumps(row.spec)
        for score, scene in [*zip(row.scenes, results.protocol.scenes, strict=True), (row, None)]:
            names = {"method": row.label, "scene": scene and scene.name}
            hashes = {"scene_sha256": scene and scene.sha256, "mask_sha256": scene and scene.mask_sha256}
            records.append(
                names | score.model_dump(include=set(Score.model_fields)) | facts | hashes | shared
            )
    write_csv(out / "results.csv", records)


def write_bench_report(results: Results, pictures: Pictures, out: Path, format: str) -> None:
    from cassikit.pictures.figures import scene_figure

    def illustrations() -> Iterator[Illustration]:
        yield from speed_illustration(results.results)
        for name, stem in file_stems(pictures).items():
            yield Illustration(scene_stem(stem), name, scene_figure(*pictures[name]))

    measured = paper_table(results, {row.label: [row] for row in results.results})
    write_report(
        out,
        "CASSI benchmark",
        tables(results),
        illustrations(),
        footer(results),
        format,
        summary=what_ran(results.protocol, {row.label: row for row in results.results}),
        latex="\n".join([measured, *map(plain_table, published_tables(results))]),
    )


def speed_illustration(rows: Sequence[Row]) -> list[Illustration]:
    from cassikit.pictures.figures import speed_figure

    points = {row.label: (row.seconds, row.psnr) for row in rows if row.seconds and row.psnr is not None}
    return [Illustration("quality-time", "Quality against time", speed_figure(points))] if points else []


def footer(results: Results) -> str:
    return f"Measured on {results.machine}. {', '.join(map(' '.join, results.versions.items()))}."
