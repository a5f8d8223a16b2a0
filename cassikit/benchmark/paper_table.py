"""`table.tex`, in the field's layout: a row for each method, and PSNR over SSIM for each scene."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev

from cassikit.benchmark.results import Results, Row, Score
from cassikit.benchmark.summary import camera_sentence, scenes_phrase
from cassikit.pictures.columns import Best, winners
from cassikit.pictures.latex import environment, escaped, line
from cassikit.pictures.tables import MISSING, number

#: More scenes than this are shared among several tables.
MAX_SCENES = 12
#: If a scene has a longer name, all are headed S1, S2 and so on, and the caption names them.
MAX_HEADING = 8

#: Each method's runs, one for each seed.
Methods = Mapping[str, Sequence[Row]]
#: A column's heading, and for each method its upper and its lower entry, in LaTeX.
Column = tuple[str, list[str], list[str]]


def paper_table(results: Results, methods: Methods, training: str = "") -> str:
    """`training` is a sentence for the caption, on how the methods were trained."""
    runs = list(methods.values())
    blank = [""] * len(runs)
    before: list[Column] = [
        ("Method", [escaped(label) for label in methods], blank),
        ("Params (M)", [escaped(number(row.parameters or None, 2, 1e6)) for row, *_ in runs], blank),
        ("GMAC", [escaped(number(row.gmacs or None, 1)) for row, *_ in runs], blank),
    ]
    after: list[Column] = [
        _quality("Mean", runs, spread=True),
        ("SAM (°)", _entries(runs, "sam", 2, min, spread=True), blank),
        ("Time (s)", _entries(runs, "seconds", 3, min), blank),
    ]
    names = [scene.name for scene in results.protocol.scenes]
    numbered = max(map(len, names)) > MAX_HEADING
    headings = [f"S{index + 1}" for index in range(len(names))] if numbered else names
    each = math.ceil(len(names) / math.ceil(len(names) / MAX_SCENES))
    tables = []
    for first in range(0, len(names), each):
        indices = range(len(names))[first : first + each]
        scenes = [_quality(headings[i], [[row.scenes[i] for row in rows] for rows in runs]) for i in indices]
        caption = _caption(results, methods, training) if first == 0 else "Further scenes of the same test."
        if numbered:
            caption += f" {', '.join(f'{headings[i]}: {names[i]}' for i in indices)}."
        tables.append(_table(caption, [*before, *scenes, *after]))
    return "\n".join(tables)


def _quality(heading: str, scores: Sequence[Sequence[Score]], spread: bool = False) -> Column:
    return heading, _entries(scores, "psnr", 2, max, spread), _entries(scores, "ssim", 3, max, spread)


def _entries(
    scores: Sequence[Sequence[Score]], metric: str, digits: int, best: Best, spread: bool = False
) -> list[str]:
    """Each method's mean over its seeds, with the best in bold."""
    seeds = [[getattr(score, metric) for score in runs] for runs in scores]
    means = [MISSING if None in values else number(fmean(values), digits) for values in seeds]
    entries = [escaped(mean) for mean in means]
    for index in winners(dict(enumerate(means)), best):
        entries[index] = rf"\textbf{{{entries[index]}}}"
    for index, values in enumerate(seeds):
        if spread and len(values) > 1 and None not in values:
            entries[index] += rf" $\pm$ {number(stdev(values), digits)}"
    return entries


def _caption(results: Results, methods: Methods, training: str) -> str:
    protocol = results.protocol
    sentences = [
        f"PSNR in dB (upper entry) and SSIM (lower entry) on {scenes_phrase(protocol)}, "
        f"by cassikit's {protocol.definition} definitions.",
        camera_sentence(protocol),
        training,
    ]
    if counts := sorted({len(runs) for runs in methods.values()} - {1}):
        seeds = " or ".join(map(str, counts))
        sentences.append(f"A row with ± gives the mean and standard deviation over {seeds} seeds.")
    if len(methods) > 1:
        sentences.append("The best results are in bold.")
    sentences.append(f"Times are for one reconstruction on {results.machine}.")
    return " ".join(filter(None, sentences))


def _table(caption: str, columns: Sequence[Column]) -> str:
    """A column with nothing in it is left out, and so is a method's lower line."""
    columns = [columns[0], *(column for column in columns[1:] if set(column[1]) != {escaped(MISSING)})]
    headings, uppers, lowers = zip(*columns, strict=True)
    body = []
    for upper, lower in zip(zip(*uppers, strict=True), zip(*lowers, strict=True), strict=True):
        body += [r"\midrule", line(upper), *([line(lower)] if any(lower) else [])]
    header = line([escaped(heading) for heading in headings])
    return environment(caption, "l" + "c" * (len(columns) - 1), header, body[1:], wide=True)
