"""Progress bars on standard error."""

from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn


def progress_bar() -> Progress:
    """A bar that shows on a terminal alone, and clears itself. Descriptions are plain text."""
    console = Console(stderr=True)
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        refresh_per_second=2,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )


def track[T](items: Iterable[T], description: str) -> Iterator[T]:
    """The items, one by one, under a bar."""
    with progress_bar() as bar:
        yield from bar.track(items, description=description)
