"""Tables of text, for the terminal and spreadsheets. Whatever a cell holds stays text."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

from cassikit.files.atomic import atomic

MISSING = "–"


@dataclass
class Table:
    """Rows of text under a header.

    Attributes:
        text: the columns that are set left. The others hold numbers, and are set right.
        rivals: how many successive rows compete for a report's marks of the best. With 0, none is marked.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = field(default_factory=list)
    text: Sequence[int] = (0,)
    rivals: int = 0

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
