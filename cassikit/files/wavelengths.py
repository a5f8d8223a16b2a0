"""Wavelengths, as headers state them, people type them and spreadsheets save them."""

import csv
import logging
import re
from collections.abc import Iterable, Sequence
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from cassikit.errors import CassiError
from cassikit.files.stored import reading

logger = logging.getLogger(__name__)

# From the far ultraviolet to the long-wave infrared. Band numbers and intensities fall below it.
SHORTEST, LONGEST = 100, 20_000
FALLING = "List them from the shortest, and set --direction to the way that longer ones move on the sensor."
_MAX_BYTES = 2**20
# ENVI's units, in nm. A header's µ or Å arrives as "?".
_LENGTHS = {
    r"nm|nanomet(er|re)s?": 1,
    r"[uµμ?]m|micromet(er|re)s?|microns?": 1e3,
    r"mm|millimet(er|re)s?": 1e6,
    r"cm|centimet(er|re)s?": 1e7,
    r"m|met(er|re)s?": 1e9,
    r"[aå?]|angstroms?": 0.1,
}
# The wavelength in nm is this over the number.
_FREQUENCIES = {r"wavenumbers?|cm\^?-1|1/cm": 1e7, "ghz": 299_792_458, "mhz": 299_792_458e3}
_BAND_NAME = re.compile(r"(\d+(?:\.\d+)?) ?(nm|nanometers|[uµμ?]m|micrometers)\b", re.IGNORECASE)
_HEADER = re.compile(r"\W*(wave ?lengths?|lambda|wl|λ|nm|[uµμ]m)([\W_]+(in )?(nm|[uµμ]m))?\W*", re.IGNORECASE)
_NUMBER = re.compile(r"(\+?\d+(?:[.,]\d*)?(?:e[-+]?\d+)?)\s*(?:nm|[uµμ]m)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"(?<=^\d)[\s.,'](?=\d{3}[.,]\d+$)")
_BROKEN = re.compile(r"[-+]?(nan|inf\w*|n/?a|null)|#[\w/]+[!?]?|(\w+ )?[\W\d]*\d{3}[\W\d]*", re.IGNORECASE)
# What may stand in place of the first or last band: a word for nothing, a mark, or a mistyped number.
_PLACEHOLDER = re.compile(
    r"none|missing|unknown|error|tb[cd]|todo|n\.[ad]\.?|x+|[-–—]{1,2}|[?*.…\ufffd]{1,3}|<na>|err:\d+"
    r"|[~<>≈]?\d(?=.*\d)\S*( ?nm)?|[a-z][\d.,]{2,}|\d+ [\d.,]+",
    re.IGNORECASE,
)


def in_nanometres(values: Iterable[float]) -> tuple[float, ...] | None:
    """Wavelengths given in nm or µm, in nm. `None` if they are something else, such as band numbers."""
    listed = [float(value) for value in values]
    if all(value < LONGEST / 1000 for value in listed) and any(value % 1 for value in listed):
        listed = [1000 * value for value in listed]
    if not listed or not all(SHORTEST <= value <= LONGEST for value in listed):
        return None
    return tuple(round(value, 4) for value in listed)


def stated_wavelengths(
    entries: Iterable[Any], unit: str | None, bands: int | None, path: Path
) -> tuple[float, ...] | None:
    """The wavelengths in a cube's header, in nm. `None` if they only number the bands."""
    unit = (unit or "unknown").strip().lower()
    if bands == 1 or unit == "index":
        return None
    try:
        listed = [float(entry) for entry in entries]
    except ValueError as error:
        raise CassiError(f"{path}: a 'wavelength' is blank or unreadable ({error}). Correct it.") from error
    if bands not in (None, len(listed)):
        raise CassiError(f"{path}: 'wavelength' has {len(listed)} entries for {bands} bands. Correct it.")
    converted = []
    for pattern, factor in (_LENGTHS | _FREQUENCIES).items():
        if re.fullmatch(pattern, unit):
            converted = [
                factor * value if pattern in _LENGTHS else value and factor / value for value in listed
            ]
    if not converted and unit.strip("<>") not in ("unknown", "unspecified", "none"):
        raise CassiError(f"{path}: 'wavelength units' is {unit!r}, which cassikit does not know. Give nm.")
    if converted and all(SHORTEST <= value <= LONGEST for value in converted):
        return in_nanometres(converted)
    guessed = in_nanometres(listed)
    if guessed is None:
        logger.warning(
            "%s is read without its wavelengths, which lie outside %d to %d nm.", path, SHORTEST, LONGEST
        )
    elif converted:
        logger.warning(
            "%s: its wavelengths cannot be in %s, and are taken to start at %g nm.", path, unit, guessed[0]
        )
    return guessed


def from_band_names(names: Sequence[str], bands: int) -> tuple[float, ...] | None:
    """The wavelengths in names such as "Band 1 (450.5 Nanometers)", if every band has one."""
    found = [float(match[1]) for name in names if (match := _BAND_NAME.search(name))]
    return in_nanometres(found) if len(found) == bands > 1 else None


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
    runs = [run for table in tables.values() for run in _runs(table)]
    # Parting at spaces loses empty cells, so a blank that any reading finds counts.
    blank = {run.numbers for run in runs if run.lost == ""}
    whole = {run.numbers for run in runs if run.lost is None and run.numbers not in blank}
    rising = {numbers for numbers in whole if numbers[0] < numbers[1]}
    # Beside a list in nm, small numbers are more likely a response than micrometres.
    in_nm = [run for run in runs if run.numbers[0] >= SHORTEST]
    found = {numbers for numbers in rising if numbers[0] >= SHORTEST or not in_nm}
    if not found:
        raise CassiError(f"{path} holds no list of wavelengths{_fault(in_nm or runs)}")
    # Parting 453,3 at its comma also gives a list: of the whole numbers.
    found -= {tuple(value // 1 for value in listed) for listed in found if any(value % 1 for value in listed)}
    if len(found) > 1:
        first, second, *_ = sorted(found)
        raise CassiError(
            f"{path} holds several lists that could be the wavelengths, such as those starting at "
            f"{first[0]:g} and {second[0]:g}. Keep a single row or column."
        )
    numbers = found.pop()
    before = next(run.before for run in runs if run.numbers == numbers and run.lost is None)
    if before and not _HEADER.fullmatch(before):
        logger.warning("%s: taking %r for a header, and %g for the first band.", path, before, numbers[0])
    return in_nanometres(numbers) or ()


class _Run(NamedTuple):
    """Numbers that could be the wavelengths, the text before them, and any cell in place of a band."""

    numbers: tuple[float, ...]
    before: str
    lost: str | None


def _fault(runs: list[_Run]) -> str:
    """The end of the message that says why none of these is the list."""
    if not runs:
        return (
            ". Give one row or one column of rising numbers in nm, with none left out, as UTF-8 text or CSV."
        )
    run = max(runs, key=lambda run: (len(run.numbers), run.lost == ""))
    if run.lost == "":
        return ": an entry is blank. Fill it in or, if no band is missing, delete the empty cell or line."
    if run.lost is not None:
        return f": {run.lost!r} stands where a band should. Give one number per band."
    return f" that rise: these fall from {run.numbers[0]:g} to {run.numbers[-1]:g}. {FALLING}"


def _runs(table: list[list[str]]) -> Iterable[_Run]:
    """Each row and column whose numbers rise or fall within the range of wavelengths."""
    columns = [list(column) for column in zip_longest(*table, fillvalue="")]
    rows = [list(row) for row in zip(*columns, strict=True)]
    for lines, crossing in ((rows, columns), (columns, rows)):
        kinds = [
            [cell and ("text" if _number(cell) is None else "number") for cell in line] for line in crossing
        ]
        filled = [place for place, line in enumerate(crossing) if any(line)]
        for index, cells in enumerate(lines):
            numbers = {
                place: value for place, cell in enumerate(cells) if (value := _number(cell)) is not None
            }
            listed = in_nanometres(numbers.values()) or ()
            if {(a < b) - (a > b) for a, b in pairwise(listed)} not in ({1}, {-1}):
                continue
            first, second, *_ = numbers
            last = max(numbers)
            above = max((place for place in filled if place < first), default=None)
            below = min((place for place in filled if place > last), default=None)
            before = "" if above is None else cells[above]
            beside = [kind[:index] + kind[index + 1 :] for kind in kinds]
            # Whatever stands where a band should, such as n/a, must not pass for a header.
            lost = []
            for place in filled:
                cell, is_inside = cells[place], first < place < last
                like_a_band = (is_inside or place in (above, below)) and beside[place] == beside[first]
                unreadable = not cell or "number" in beside[first] or _PLACEHOLDER.fullmatch(cell)
                if place in numbers:
                    continue
                if (cell and is_inside) or _BROKEN.fullmatch(cell) or (like_a_band and unreadable):
                    lost.append(cell)
            # An empty first cell is a lost band, unless it follows a title or all entries are spaced so.
            is_gap = first > 0 and first - 1 not in filled and second == first + 1 and not any(beside[first])
            if is_gap and (above is None or lines is rows or _HEADER.fullmatch(before)):
                lost.append("")
            yield _Run(tuple(numbers.values()), before, lost[0] if lost else None)


def _number(cell: str) -> float | None:
    match = _NUMBER.fullmatch(_THOUSANDS.sub("", cell))
    return float(match[1].replace(",", ".")) if match else None
