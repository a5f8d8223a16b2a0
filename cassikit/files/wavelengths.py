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
    found = {listed for table in tables.values() for listed in _lists(table)}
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
    return found.pop()


def _lists(table: list[list[str]]) -> Iterable[tuple[float, ...]]:
    """Each row and column whose numbers could be the wavelengths."""
    rows = [row for row in table if any(row)]
    for cells in [*rows, *zip_longest(*rows, fillvalue="")]:
        matches = [_NUMBER.fullmatch(cell) for cell in cells]
        places = [place for place, match in enumerate(matches) if match]
        listed = in_nanometres(float(match[1].replace(",", ".")) for match in matches if match)
        # Text among the numbers, or text with digits just beside them, is a band that could not be read.
        unbroken = len(places) > 1 and not any(
            cell and not match and (places[0] < place < places[-1] or re.match(r"\W*\d{3}", cell))
            for place, (cell, match) in enumerate(zip(cells, matches, strict=True))
        )
        if listed and unbroken and all(before < after for before, after in pairwise(listed)):
            yield listed
