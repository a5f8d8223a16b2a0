"""What the columns of a report's tables mean, and which of their cells are best."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from cassikit.pictures.tables import MISSING, Table

#: `max` or `min`.
Best = Callable[[Iterable[float]], float]


class Column(NamedTuple):
    best: Best | None
    meaning: str


#: By heading. A column that is not here has no best value and no explanation.
COLUMNS = {
    "PSNR, dB": Column(
        max,
        "The peak signal-to-noise ratio against the true cube, averaged over the bands. Higher is better, "
        "and 6 dB more means half the error.",
    ),
    "SSIM": Column(
        max, "The structural similarity of each band to the true one. Higher is better, and 1 is perfect."
    ),
    "SAM, °": Column(
        min,
        "The mean angle between a pixel's spectrum and the true one. It judges the spectrum's shape, and not "
        "its brightness. Lower is better.",
    ),
    "Seconds": Column(min, "The time of one reconstruction, once loading and compiling are done."),
    "Peak MB": Column(min, "The most memory that one reconstruction adds."),
    "Params, M": Column(min, "The number of learned weights, in millions."),
    "GMAC": Column(min, "A network's multiply-adds for one scene, in billions."),
    "Seeds": Column(None, "How many times the method was trained. Its row is the mean of those runs."),
    "Steps": Column(None, "How many training steps it took."),
    "Aids": Column(None, "Whether it had the Gaussian start, and a loss on its earlier stages."),
}


def meanings(tables: Sequence[Table]) -> dict[str, str]:
    """The explanation of each heading that these tables use."""
    used = {heading for table in tables for heading in table.header}
    return {heading: column.meaning for heading, column in COLUMNS.items() if heading in used}


def winners[Key](cells: Mapping[Key, str], best: Best) -> list[Key]:
    """The cells that show the best number, ties included. One number alone beats nothing."""
    numbers = {key: float(cell) for key, cell in cells.items() if cell != MISSING}
    if len(numbers) < 2:
        return []
    record = best(numbers.values())
    return [key for key, number in numbers.items() if number == record]


def best_cells(table: Table) -> set[tuple[int, int]]:
    """The row and column of each best value, within each group of rows that compete."""
    if not table.rivals:
        return set()
    found = set()
    for column, heading in enumerate(table.header):
        if heading in COLUMNS and (best := COLUMNS[heading].best):
            for first in range(0, len(table.rows), table.rivals):
                rows = range(first, first + table.rivals)
                found.update(winners({(row, column): table.rows[row][column] for row in rows}, best))
    return found
