"""Progress bars on standard error."""

from collections.abc import Collection, Iterator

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


def track[T](items: Collection[T], description: str) -> Iterator[T]:
    """The items, one by one, under a bar."""
    with progress_bar() as bar:
        # rich's own `track` has a thread, which cannot be joined if the loop is dropped as Python exits.
        task = bar.add_task(description, total=len(items))
        for item in items:
            yield item
            bar.advance(task)
