"""Frames and masks as text: one line of numbers for each row of pixels."""

import csv
import logging
import re
from pathlib import Path

import numpy as np

from cassikit.errors import CassiError
from cassikit.files.stored import Stored, check_claimed_size

logger = logging.getLogger(__name__)

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


def read_text(path: Path, titled: bool = False) -> Stored:
    """`titled` says that a header is expected, and needs no warning."""
    rows, delimiter, typical = _cells(path)
    width = len(rows.get(typical, []))
    data = [line for line, cells in rows.items() if _is_data(cells, width)]
    if width < 2 or len(data) < 2:
        raise CassiError(
            f"{path} holds no table of numbers. Give a line for each row of pixels, as UTF-8 text."
        )
    check_claimed_size((len(data), width), path)
    lines = [line for line in rows if data[0] <= line <= data[-1]]
    # pandas and spreadsheets number the columns, under an empty corner if they also number the rows.
    top, below = rows[lines[0]], rows[lines[1]]
    if (_counts(top[1:]) and not _is_number(top[0])) or (_counts(top) and not "".join(below).isdecimal()):
        lines = lines[1:]
    elif _counts(top):
        logger.warning("%s: line %d counts up like a header, but is read as pixels.", path, lines[0])
    if (skipped := sorted(set(rows) - set(lines))) and not titled:
        logger.warning(
            "%s: passing over line %s as a title, header or note.", path, ", ".join(map(str, skipped))
        )
    first = int(min(rows) < lines[0] and _counts([rows[line][0] for line in lines]))
    if first:
        logger.warning("%s: passing over the first column, which numbers the rows.", path)
    values = np.empty((len(lines), width - first))
    for row, line in zip(values, lines, strict=True):
        cells = rows[line][first:]
        if len(cells) != len(row):
            raise CassiError(f"{path}, line {line} has {len(cells)} values, not {len(row)}. Correct it.")
        try:
            row[:] = cells if delimiter == "," else [cell.replace(",", ".") for cell in cells]
        except ValueError as error:
            cell = next((cell for cell in cells if not _is_number(cell) or "," in cell), "")
            raise CassiError(
                f"{path}, line {line}: {cell!r} is not a plain number. Give one for every pixel, with no "
                "unit or thousands separator."
            ) from error
    marked = (
        [cell for line in lines for cell in rows[line] if not cell.isdecimal()] if delimiter != "," else []
    )
    if 0 < len(marked) < values.size and all(map(_GROUPED.fullmatch, marked)) and "," in marked[0]:
        raise CassiError(
            f"{path}: the comma in {marked[0]} may mark decimals or thousands. Save it with neither."
        )
    return Stored(values)


def _cells(path: Path) -> tuple[dict[int, list[str]], str, int]:
    """The cells of the lines that have any, by line number; what parts them; and a typical line of pixels."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    lines = {number: line for number, line in enumerate(text.splitlines(), 1) if line.strip(' \t,;"')}
    numeric = [number for number, line in lines.items() if re.match(r'[\s,;"]*[-+.\d]', line)]
    typical = numeric[len(numeric) // 2] if numeric else 0
    sample = lines.get(typical, "")
    marks = {";": ";", "\t": r"\S\t+\S", " ": r"\d +[-+.\d]"}
    delimiter = next((mark for mark, pattern in marks.items() if re.search(pattern, sample)), ",")
    rows = {}
    for number, line in lines.items():
        parted = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        cells = line.split() if delimiter == " " else [cell.strip() for cell in parted]
        while len(cells) > 1 and not cells[-1]:
            cells.pop()
        rows[number] = cells
    # A table that starts further right in its sheet.
    while rows and all(len(cells) > 1 and not cells[0] for cells in rows.values()):
        rows = {number: cells[1:] for number, cells in rows.items()}
    return rows, delimiter, typical


def _is_data(cells: list[str], width: int) -> bool:
    """A row of pixels may be damaged, and must not pass for a title then."""
    return all(map(_is_number, cells[:2])) or 2 * sum(map(_is_number, cells)) > width


def _is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return True


def _counts(cells: list[str]) -> bool:
    """Whether the cells are 0, 1, 2… or 1, 2, 3…"""
    return len(cells) > 2 and any(cells == [str(n + start) for n in range(len(cells))] for start in (0, 1))
