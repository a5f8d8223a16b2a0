"""Wavelength lists, as people type them and spreadsheets save them."""

import csv
import re
from collections.abc import Iterable
from itertools import pairwise, zip_longest
from pathlib import Path

from cassikit.errors import CassiError
from cassikit.files.stored import reading

# From the far ultraviolet to the long-wave infrared. Band numbers and intensities fall below it.
SHORTEST, LONGEST = 100, 20_000
_MAX_BYTES = 2**20
_NUMBER = re.compile(r"(\+?\d+(?:[.,]\d*)?(?:e[-+]?\d+)?)\s*(?:nm|[uµμ]m)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"(?<=^\d)[\s.,'](?=\d{3}[.,]\d+$)")
_BROKEN = re.compile(r"[-+]?(nan|inf\w*|n/?a|null)|#[\w/]+[!?]?|(\w+ )?[\W\d]*\d{3}[\W\d]*", re.IGNORECASE)


def in_nanometres(values: Iterable[float]) -> tuple[float, ...] | None:
    """Wavelengths given in nm or µm, in nm. `None` if they are something else, such as band numbers."""
    listed = [float(value) for value in values]
    if all(value < LONGEST / 1000 for value in listed) and any(value % 1 for value in listed):
        listed = [1000 * value for value in listed]
    if not listed or not all(SHORTEST <= value <= LONGEST for value in listed):
        return None
    return tuple(round(value, 4) for value in listed)


def read_wavelength_list(path: Path) -> tuple[float, ...]:
    """The one row or column of a text table that holds rising wavelengths."""
    with reading(path):
        if path.stat().st_size > _MAX_BYTES:
            raise CassiError(f"{path} is too long for a list of wavelengths. Give one number per band.")
        lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
        # A comma may part the cells or mark the decimals. Every reading is tried, and they must agree.
        tables = {
            delimiter: [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter)]
            for delimiter in ";\t,"
        }
    tables[" "] = [re.split(r"[,;]?\s+", re.sub(r"[][(){}]", " ", line).strip(" ,;\t")) for line in lines]
    candidates = {numbers for table in tables.values() for numbers in _lists(table)}
    # Beside a list in nm, small numbers are more likely a response than micrometres.
    found = {numbers for numbers in candidates if numbers[0] >= SHORTEST} or candidates
    if not found:
        raise CassiError(
            f"{path} holds no list of wavelengths. Give one row or one column of rising numbers in nm, "
            "with none left out, as UTF-8 text or CSV."
        )
    # Parting 453,3 at its comma also gives a list: of the whole numbers.
    found -= {tuple(value // 1 for value in listed) for listed in found if any(value % 1 for value in listed)}
    if len(found) > 1:
        first, second, *_ = sorted(found)
        raise CassiError(
            f"{path} holds several lists that could be the wavelengths, such as those starting at "
            f"{first[0]:g} and {second[0]:g}. Keep a single row or column."
        )
    return in_nanometres(found.pop()) or ()


def _lists(table: list[list[str]]) -> Iterable[tuple[float, ...]]:
    """Each row and column whose numbers could be the wavelengths."""
    rows = [row for row in table if any(row)]
    columns = [list(column) for column in zip_longest(*rows, fillvalue="")]
    for lines, crossing in ((rows, columns), (columns, rows)):
        counts = [sum(_number(cell) is not None for cell in line) for line in crossing]
        for cells in lines:
            numbers = {
                place: value for place, cell in enumerate(cells) if (value := _number(cell)) is not None
            }
            listed = in_nanometres(numbers.values())
            if not listed or len(listed) < 2 or any(before >= after for before, after in pairwise(listed)):
                continue
            # Whatever stands where a band should, such as n/a, must not pass for a header.
            first, last = min(numbers), max(numbers)
            lost = (
                (cell and first < place < last)
                or _BROKEN.fullmatch(cell)
                or (place in (first - 1, last + 1) and counts[place] == counts[first] - 1 > 0)
                for place, cell in enumerate(cells)
                if place not in numbers
            )
            if not any(lost):
                yield tuple(numbers.values())


def _number(cell: str) -> float | None:
    match = _NUMBER.fullmatch(_THOUSANDS.sub("", cell))
    return float(match[1].replace(",", ".")) if match else None
