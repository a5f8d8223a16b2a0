"""A report: tables and figures as one HTML page, and as files for a paper."""

import logging
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from cassikit.errors import unknown
from cassikit.files.atomic import atomic
from cassikit.pictures.columns import best_cells, meanings
from cassikit.pictures.pages import render_page
from cassikit.pictures.tables import Table, write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

logger = logging.getLogger(__name__)

FIGURE_FORMATS = ("png", "pdf")


class Illustration(NamedTuple):
    """A figure, its file's stem and its heading."""

    stem: str
    heading: str
    figure: Figure


def check_figure_format(format: str) -> None:
    if format not in FIGURE_FORMATS:
        raise unknown("figure format", format, FIGURE_FORMATS)


def write_report(
    out: Path,
    title: str,
    tables: Sequence[Table],
    illustrations: Iterable[Illustration],
    footer: str,
    format: str = "png",
    *,
    summary: Sequence[str],
    latex: str,
) -> None:
    """Write `report.html`, `figures/`, and `latex` as `table.tex`. The `summary` paragraphs say what ran."""
    from cassikit.pictures.figures import render

    write_text(out / "table.tex", latex)
    pictures = []
    for stem, heading, figure in illustrations:
        png = render(figure, "png")
        pictures.append((heading, png))
        with atomic(out / "figures" / f"{stem}.{format}") as scratch:
            scratch.write_bytes(png if format == "png" else render(figure, format))
    page = render_page(
        "report.html",
        title=title,
        summary=summary,
        tables=[(table, best_cells(table)) for table in tables],
        meanings=meanings(tables),
        pictures=pictures,
        footer=footer,
    )
    write_text(out / "report.html", page)
    logger.info("Wrote %s, with its tables and figures beside it.", out / "report.html")


def file_stems(names: Iterable[str], taken: Iterable[str] = ()) -> dict[str, str]:
    """For each name, a safe file name that no other has, even where case does not count."""
    stems, used = {}, set(taken)
    for name in names:
        stem = re.sub(r"[^\w+=-]+", "-", name).strip("-")[:80] or "unnamed"
        while stem.lower() in used:
            stem += "_"
        stems[name] = stem
        used.add(stem.lower())
    return stems
