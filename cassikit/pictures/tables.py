"""Tables of text, for the terminal, LaTeX and spreadsheets. Whatever a cell holds stays text."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

from cassikit.files.atomic import atomic

MISSING = "–"
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
    | {"–": "--", "×": r"$\times$", "±": r"$\pm$", "°": r"$^\circ$", "²": "$^2$", "λ": r"$\lambda$"}
)


@dataclass
class Table:
    """The `text` columns are set left, and the others, which hold numbers, right."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = field(default_factory=list)
    text: Sequence[int] = (0,)

    def show(self) -> None:
        """Print to standard output."""
        from rich import box
        from rich.console import Console
        from rich.table import Column
        from rich.table import Table as RichTable

        console = Console(markup=False, emoji=False, highlight=False)
        if not console.is_terminal:  # A file or a pipe has no width to fit.
            console.width = 10_000
        columns = [
            Column(name, justify="left" if index in self.text else "right", overflow="fold")
            for index, name in enumerate(self.header)
        ]
        table = RichTable(
            *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
        )
        for row in self.rows:
            table.add_row(*map(printable, row))
        console.print(printable(self.title), style="bold")
        with console.capture() as capture:
            console.print(table)
        print("\n".join(line.rstrip() for line in capture.get().splitlines()))
        for note in self.notes:
            console.print(printable(note))
        console.print()

    def latex(self) -> str:
        """A `table` environment, which shrinks to fit the line. It needs booktabs and graphicx."""

        def escaped(text: str) -> str:
            return printable(text).translate(_LATEX)

        header, *rows = (" & ".join(map(escaped, row)) + r" \\" for row in (self.header, *self.rows))
        alignment = "".join("l" if index in self.text else "r" for index in range(len(self.header)))
        lines = [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{escaped(' '.join([self.title + '.', *self.notes]))}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{alignment}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"


def number(value: float | None, digits: int, unit: float = 1) -> str:
    return MISSING if value is None else f"{value / unit:.{digits}f}"


def printable(text: str) -> str:
    """The text on one line, with nothing in it that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+ *", " ", text)


def write_csv(path: Path, records: Iterable[Mapping[str, object]]) -> None:
    with atomic(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as stream:
        print_csv(records, stream)


def print_csv(records: Iterable[Mapping[str, object]], stream: TextIO, newline: str = "\r\n") -> None:
    """The first record names the columns."""
    writer = None
    for record in records:
        if writer is None:
            writer = csv.DictWriter(stream, list(record), lineterminator=newline)
            writer.writeheader()
        writer.writerow({key: _inert(value) for key, value in record.items()})


def _inert(value: object) -> object:
    """Text that a spreadsheet would take for a formula gets an apostrophe in front."""
    return f"'{value}" if isinstance(value, str) and re.match(r"[\t\r]|\s*[=+@-]", value) else value


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
